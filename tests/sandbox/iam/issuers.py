"""Mocks of the servers that hand out access tokens: the metadata server, OAuth's token endpoint, and impersonation."""

import json
import re
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple, Self
from urllib.parse import parse_qs, urlsplit

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google.auth import jwt

from controlplane.sandbox.emulator import Code, Refusal
from tests.sandbox.iam.accounts import Accounts
from tests.sandbox.iam.permissions import IMPERSONATE, Need

_CLOUD_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
# What a key's assertion is addressed to, wherever it is sent.
_AUDIENCE = "https://oauth2.googleapis.com/token"
_IMPERSONATION = re.compile(r"/v1/(projects/-/serviceAccounts/([^/:]+)):generateAccessToken")


class Answer(NamedTuple):
    status: int
    # Text, or what is sent as JSON.
    body: Any


class Issuer:
    """A context manager that serves `answer` over HTTP, or over HTTPS if it has a context."""

    headers: dict[str, str] = {}

    def __init__(self, accounts: Accounts, port: int = 0, tls: ssl.SSLContext | None = None) -> None:
        self.accounts = accounts
        self.requests = 0
        self._failure: Answer | None = None
        self._answering = threading.Event()
        self._answering.set()
        self._server = ThreadingHTTPServer(("127.0.0.1", port), self._handler())
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.address = f"127.0.0.1:{self._server.server_port}"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    @contextmanager
    def failing(self, status: int, body: Any) -> Iterator[None]:
        self._failure = Answer(status, body)
        try:
            yield
        finally:
            self._failure = None

    @contextmanager
    def hanging(self) -> Iterator[None]:
        self._answering.clear()
        try:
            yield
        finally:
            self._answering.set()

    def answer(self, url: str, headers: Message, body: str) -> Answer:
        raise NotImplementedError

    def _handler(self) -> type[BaseHTTPRequestHandler]:
        issuer = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                issuer.requests += 1
                sent = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
                issuer._answering.wait()
                status, body = issuer._failure or issuer.answer(self.path, self.headers, sent)
                kind, text = ("text", body) if isinstance(body, str) else ("json", json.dumps(body))
                with suppress(OSError):  # the caller has given up
                    self.send_response(status)
                    for name, value in {**issuer.headers, "Content-Type": f"application/{kind}"}.items():
                        self.send_header(name, value)
                    self.send_header("Content-Length", str(len(text.encode())))
                    self.end_headers()
                    self.wfile.write(text.encode())

            do_POST = do_GET

            def log_message(self, *_: object) -> None:
                pass

        return Handler


class MetadataServer(Issuer):
    """As one pod sees GKE's. With no `account`, the pod's Workload Identity binding is missing."""

    headers = {"Metadata-Flavor": "Google"}

    def __init__(self, accounts: Accounts, project: str, account: str = "", port: int = 0) -> None:
        super().__init__(accounts, port)
        self.account = account
        self._project = project

    def answer(self, url: str, headers: Message, body: str) -> Answer:
        if headers.get("Metadata-Flavor") != "Google":
            return Answer(403, "Missing required header: Metadata-Flavor")
        match urlsplit(url).path.removeprefix("/computeMetadata/v1").strip("/").split("/"):
            case [""]:
                return Answer(200, "computeMetadata/")
            case ["project", "project-id"]:
                return Answer(200, self._project)
            case ["instance", "service-accounts", _]:
                return Answer(200, {"email": self.account or "default", "scopes": [_CLOUD_SCOPE]})
            case ["instance", "service-accounts", _, "token"] if self.account:
                return _bearer(*self.accounts.issue(self.account))
            case ["instance", "service-accounts", _, "token"]:
                return Answer(403, f"Unable to generate access token: Permission '{IMPERSONATE}' denied")
        return Answer(404, "Not Found")


class TokenServer(Issuer):
    """Takes an assertion that a key has signed, or a token of someone who may impersonate an account."""

    def __init__(self, accounts: Accounts, tls: ssl.SSLContext) -> None:
        super().__init__(accounts, tls=tls)
        # The public half of each account's key. Remove one to delete the key.
        self.keys: dict[str, bytes] = {}

    def new_key(self, account: str, project: str) -> dict[str, str]:
        """The content of a key file. It replaces the account's earlier key."""
        key, pem = rsa.generate_private_key(65537, 2048), serialization.Encoding.PEM
        self.keys[account] = key.public_key().public_bytes(
            pem, serialization.PublicFormat.SubjectPublicKeyInfo
        )
        private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        return {
            "type": "service_account",
            "project_id": project,
            "client_email": account,
            "private_key": private.decode(),
            "token_uri": f"https://{self.address}/token",
        }

    def impersonation_url(self, account: str) -> str:
        return f"https://{self.address}/v1/projects/-/serviceAccounts/{account}:generateAccessToken"

    def answer(self, url: str, headers: Message, body: str) -> Answer:
        if url == "/token":
            return self._exchange(parse_qs(body).get("assertion", [""])[0])
        if target := _IMPERSONATION.fullmatch(url):
            return self._impersonate(headers.get("Authorization", ""), target[1], target[2])
        return Answer(404, "Not Found")

    def _exchange(self, assertion: str) -> Answer:
        try:
            account = jwt.decode(assertion, verify=False)["iss"]
            claims = jwt.decode(assertion, self.keys[account], audience=_AUDIENCE)
        except (KeyError, ValueError):
            return Answer(400, {"error": "invalid_grant", "error_description": "Invalid JWT Signature."})
        if not claims.get("scope"):
            return Answer(400, {"error": "invalid_scope", "error_description": "Invalid OAuth scope."})
        return _bearer(*self.accounts.issue(account))

    def _impersonate(self, authorization: str, resource: str, account: str) -> Answer:
        try:
            self.accounts.authorize(self.accounts.authenticate(authorization), Need(IMPERSONATE, resource))
        except Refusal as refusal:
            status = 401 if refusal.code is Code.UNAUTHENTICATED else 403
            return Answer(
                status, {"error": {"code": status, "message": str(refusal), "status": refusal.code.name}}
            )
        token, seconds = self.accounts.issue(account)
        expires = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + seconds))
        return Answer(200, {"accessToken": token, "expireTime": expires})


def _bearer(token: str, seconds: int) -> Answer:
    return Answer(200, {"access_token": token, "expires_in": seconds, "token_type": "Bearer"})
