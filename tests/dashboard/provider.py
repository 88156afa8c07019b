"""A real OpenID Connect provider on loopback, with the checks that providers in production make and it lacks."""

import logging
import threading
import time
from urllib.parse import parse_qs, unquote_plus, urlsplit

import flask
import oidc_provider_mock
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from joserfc import jwt
from joserfc.jwk import RSAKey
from werkzeug.serving import make_server

from controlplane.sandbox.authority import Authority

CLIENT_ID, CLIENT_SECRET = "pilothouse", "the+client%2Fsecret"


class Provider:
    def __init__(self, folder):
        self.code_seconds, self.token_seconds, self.refreshes = 60, 3600, 0
        self.revoked, self.more_claims = set(), {}
        # Makes it issue what only `/review` vouches for, and only to a sign-in that asks as Google wants.
        self.like_google = False
        self._access = {}
        self.answering = threading.Event()
        self.answering.set()
        self._codes, self._claims = {}, {}
        authority = Authority(plain=True)
        self.ca_file, self.secret_file = folder / "ca.crt", folder / "secret"
        self.ca_file.write_text(authority.pem)
        self.secret_file.write_text(f"{CLIENT_SECRET}\r\n")
        for name, text in authority.issue("localhost").items():
            (folder / name).write_text(text)
        app = oidc_provider_mock.app(require_nonce=True)
        app.before_request(self._check)
        app.after_request(self._complete)
        app.post("/revoke")(self._revoke)
        app.post("/review")(self._review)
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        tls = (str(folder / "tls.crt"), str(folder / "tls.key"))
        self._server = make_server("127.0.0.1", 0, app, threaded=True, ssl_context=tls)
        self.url = f"https://localhost:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()

    def _revoke(self):
        self.revoked.add(flask.request.form["token"])
        return {}

    def _review(self):
        """An API server's token webhook that takes access tokens, as GKE's does."""
        user, until = self._access.get(flask.request.json["spec"]["token"], ("", 0))
        status = {"authenticated": True, "user": {"username": user}} if time.time() < until else {}
        return {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "status": status}

    def _check(self):
        request = flask.request
        if (
            request.path == "/oauth2/authorize"
            and self.like_google
            and request.args.get("access_type") != "offline"
        ):
            return {"error": "invalid_request"}, 400
        if request.path != "/oauth2/token":
            return None
        self.answering.wait()
        if request.authorization is None or unquote_plus(request.authorization.password) != CLIENT_SECRET:
            return {"error": "invalid_client"}, 401
        if request.form.get("refresh_token") in self.revoked:
            return {"error": "invalid_grant"}, 400
        if issued := self._codes.get(request.form.get("code")):
            challenge, until = issued
            if (
                time.time() > until
                or create_s256_code_challenge(request.form.get("code_verifier", "")) != challenge
            ):
                return {"error": "invalid_grant"}, 400
        return None

    def _complete(self, response):
        request = flask.request
        # The sign-in form's style sheet is on the internet.
        if response.mimetype == "text/html":
            response.data = b"".join(
                line for line in response.data.splitlines(True) if b"https://cdn" not in line
            )
        if request.path == "/oauth2/authorize" and (
            code := parse_qs(urlsplit(response.location or "").query).get("code")
        ):
            assert request.args["code_challenge_method"] == "S256"
            self._codes[code[0]] = (request.args["code_challenge"], time.time() + self.code_seconds)
        elif request.path.endswith("openid-configuration"):
            response.data = flask.json.dumps({**response.json, "revocation_endpoint": f"{self.url}/revoke"})
        elif request.path == "/oauth2/token" and response.status_code == 200:
            response.data = flask.json.dumps(
                self._with_id_token(response.json, request.form.get("refresh_token"))
            )
        return response

    def _with_id_token(self, answer, refresh_token):
        key = RSAKey.import_key(flask.g.oidc_provider_mock_storage.jwk.as_dict(is_private=True))
        if refresh_token:
            self.refreshes += 1
        else:
            refresh_token = answer["refresh_token"]
            self._claims[refresh_token] = jwt.decode(answer["id_token"], key).claims
        now = int(time.time())
        claims = {
            **self._claims[refresh_token],
            **self.more_claims,
            "iat": now,
            "exp": now + self.token_seconds,
        }
        if self.like_google:
            claims["nbf"] = now + 86400  # so the API server refuses the ID token
            self._access[answer["access_token"]] = (f"sso:{claims['sub']}", claims["exp"])
            answer["expires_in"] = self.token_seconds
        return {**answer, "id_token": jwt.encode({"alg": "RS256"}, claims, key)}
