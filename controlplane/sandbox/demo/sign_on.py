"""A small OpenID Connect provider, so that single sign-on can be tried. It asks for no password.

The API server and `runweb` reach it over TLS. A browser would distrust its certificate, so the one page that a browser
sees is also served in plain.
"""

import secrets
import ssl
import threading
import time
from html import escape
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self
from urllib.parse import parse_qsl, urlencode, urlsplit

import msgspec
from joserfc import jwt
from joserfc.jwk import RSAKey

from controlplane.sandbox.authority import Authority

# Each may use the demo's namespace with this role, and nothing else.
USERS = {"ann": "edit", "bob": "view"}
USER_PREFIX = "sso:"
_CLIENT = "pilothouse"
_PAGE = '<!doctype html><html lang="en"><title>Demo sign-on</title><h1>Who are you?</h1><ul>{}</ul>'


class SignOnProvider:
    """A context manager. `flags` make the API server, and `runweb`, trust it."""

    def __init__(self, folder: Path) -> None:
        authority, self._key = Authority(), RSAKey.generate_key(2048, auto_kid=True)
        folder.mkdir()
        for name, text in {"ca.crt": authority.pem, **authority.issue("127.0.0.1")}.items():
            (folder / name).write_text(text)
        handler = type("Handler", (_Handler,), {"provider": self})
        self._servers = secure, plain = [ThreadingHTTPServer(("127.0.0.1", 0), handler) for _ in range(2)]
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(folder / "tls.crt", folder / "tls.key")
        secure.socket = tls.wrap_socket(secure.socket, server_side=True, do_handshake_on_connect=False)
        self._issuer, self._page = (
            f"https://127.0.0.1:{secure.server_port}",
            f"http://127.0.0.1:{plain.server_port}",
        )
        # The claims that each code and each refresh token stands for.
        self._grants: dict[str, dict[str, str]] = {}
        self.flags = [
            f"--oidc-issuer-url={self._issuer}",
            f"--oidc-client-id={_CLIENT}",
            f"--oidc-ca-file={folder / 'ca.crt'}",
        ]

    def __enter__(self) -> Self:
        for each in self._servers:
            threading.Thread(target=each.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        for each in self._servers:
            each.shutdown()
            each.server_close()

    def answer(self, path: str, given: dict[str, str]) -> Any:
        """A page as text, JSON as a dictionary, or None to refuse."""
        if path == "/.well-known/openid-configuration":
            return {
                "issuer": self._issuer,
                "authorization_endpoint": f"{self._page}/authorize",
                "token_endpoint": f"{self._issuer}/token",
                "jwks_uri": f"{self._issuer}/keys",
                "id_token_signing_alg_values_supported": ["RS256"],
            }
        if path == "/keys":
            return {"keys": [self._key.as_dict(private=False)]}
        if path == "/authorize" and urlsplit(given.get("redirect_uri", "")).hostname in (
            "127.0.0.1",
            "localhost",
        ):
            return _PAGE.format("".join(self._choice(user, given) for user in USERS))
        if path == "/token" and (
            claims := self._grants.pop(given.get("code") or given.get("refresh_token", ""), None)
        ):
            now = int(time.time())
            whole = {**claims, "iss": self._issuer, "aud": _CLIENT, "iat": now, "exp": now + 300}
            token = jwt.encode({"alg": "RS256", "kid": self._key.kid}, whole, self._key)
            return {
                "token_type": "Bearer",
                "access_token": "-",
                "id_token": token,
                "refresh_token": self._grant(claims),
            }
        return None

    def _choice(self, user: str, given: dict[str, str]) -> str:
        code = self._grant({"sub": user, "nonce": given.get("nonce", "")})
        back = f"{given['redirect_uri']}?{urlencode({'code': code, 'state': given.get('state', '')})}"
        return f'<li><a href="{escape(back)}">{user}</a>, who may {USERS[user]} the shop</li>'

    def _grant(self, claims: dict[str, str]) -> str:
        self._grants[code := secrets.token_urlsafe(24)] = claims
        return code


class _Handler(BaseHTTPRequestHandler):
    provider: SignOnProvider

    def do_GET(self) -> None:
        url, form = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        answer = self.provider.answer(url.path, dict(parse_qsl(url.query or form)))
        is_page = isinstance(answer, str)
        body = answer.encode() if is_page else msgspec.json.encode(answer or {"error": "invalid_grant"})
        self.send_response(200 if answer else 400)
        self.send_header("Content-Type", "text/html" if is_page else "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_: Any) -> None:
        pass
