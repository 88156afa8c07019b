"""An OpenID Connect client: the authorization code flow with PKCE, refresh and sign-out.

It only gets a token, which the API server then judges like any other token. Nothing is kept between requests.
"""

import asyncio
import hashlib
import json
import secrets
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar
from urllib.parse import parse_qsl, quote_plus

import requests
import structlog
from authlib.common.errors import AuthlibBaseError
from authlib.common.urls import add_params_to_uri
from authlib.integrations.requests_client import OAuth2Session
from cachetools import TTLCache
from joserfc import jws
from joserfc.errors import JoseError
from requests.adapters import HTTPAdapter

from dashboard.model.values import Refusal
from dashboard.web import settings as names
from reconcilers.kube.errors import ConfigurationError
from reconcilers.runtime.process.http.trust import trusting
from reconcilers.runtime.sdk.settings import Settings

log = structlog.get_logger()

V = TypeVar("V")

_CALL_SECONDS = 10
_METADATA_SECONDS = 3600
# A refresh token may work only once, so a browser's requests share one refresh, and its answer if that is late.
_SHARED_SECONDS = 2 * _CALL_SECONDS
# A page's script gives up on us after 7 seconds, and would blame the wrong server.
_WAIT_SECONDS = 3
_MAX_REFRESHES = 10_000
# For an access token whose provider does not say.
_TOKEN_SECONDS = 300
_GOOGLE = "https://accounts.google.com"
_NO_REASON = "it gave no reason"
_MAYBE_WRONG_SECRET = ("invalid_client", "unauthorized_client", _NO_REASON)


class Attempt(NamedTuple):
    """One sign-in that is under way. The browser keeps it in a cookie."""

    state: str
    verifier: str
    nonce: str

    @classmethod
    def new(cls) -> Self:
        return cls(*(secrets.token_urlsafe(48) for _ in cls._fields))


class Tokens(NamedTuple):
    # What the API server gets: an ID token or an access token.
    bearer: str
    refresh: str = ""
    # Set only for an access token, from which that cannot be read.
    expires: int = 0

    @property
    def seconds_left(self) -> float:
        expires = self.expires or claims_of(self.bearer).get("exp")
        return expires - time.time() if isinstance(expires, int | float) else 0


def claims_of(token: str) -> dict[str, Any]:
    """Not verified, because the API server does that. Empty for what is no JWT."""
    try:
        claims = json.loads(jws.extract_compact(token.encode()).payload)
    except (JoseError, ValueError, TypeError, RecursionError):
        return {}
    return claims if isinstance(claims, dict) else {}


def request_of(settings: Settings) -> tuple[list[str], dict[str, str]]:
    """The scopes, and the other parameters, that a sign-in asks with."""
    scopes = list(dict.fromkeys(["openid", *settings[names.OIDC_SCOPES]]))
    given = dict(parse_qsl(settings[names.OIDC_PARAMETERS]))
    if settings[names.OIDC_ISSUER_URL] != _GOOGLE:
        return scopes, given
    # Google refuses the standard scope, and gives a refresh token only at a sign-in that showed its consent page.
    offline = {"access_type": "offline", "prompt": "consent"}
    return [each for each in scopes if each != "offline_access"], offline | given


def _access_token(answer: Any) -> Tokens:
    expires = int(answer.get("expires_at") or time.time() + _TOKEN_SECONDS)
    return Tokens(str(answer.get("access_token") or ""), str(answer.get("refresh_token") or ""), expires)


def _is_usable(refresh: asyncio.Task[Tokens]) -> bool:
    return refresh.exception() is None and refresh.result().seconds_left > 0


async def _soon(answer: Awaitable[V]) -> V:
    try:
        return await asyncio.wait_for(answer, _WAIT_SECONDS)
    except TimeoutError:
        raise Refusal(502, "the sign-on provider does not answer") from None


class _Trusting(HTTPAdapter):
    """Judges the provider's certificate as the API server does."""

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        host, pool = super().build_connection_pool_key_attributes(request, verify, cert)
        is_file = verify is not True and Path(verify).is_file()
        return host, {**pool, "ssl_context": trusting(cafile=verify if is_file else None)}


class Provider:
    """Each method raises Refusal: 401 if the provider refuses, and 502 if it cannot be asked."""

    def __init__(self, settings: Settings) -> None:
        self.issuer = settings[names.OIDC_ISSUER_URL]
        self._client_id = settings[names.OIDC_CLIENT_ID]
        self._scopes, self._parameters = request_of(settings)
        self._secret_file = settings[names.OIDC_CLIENT_SECRET_FILE]
        self._ca_file = settings[names.OIDC_CA_FILE]
        self._transport: dict[str, Any] = {"verify": self._ca_file or True, "timeout": _CALL_SECONDS}
        self._metadata: dict[str, Any] = {}
        self._metadata_until = 0.0
        self._refreshes: TTLCache[bytes, asyncio.Task[Tokens]] = TTLCache(_MAX_REFRESHES, _SHARED_SECONDS)
        if not self._client_id:
            raise ConfigurationError("single sign-on needs --oidc-client-id as well as --oidc-issuer-url")
        for path in filter(None, (self._secret_file, self._ca_file)):
            try:
                Path(path).read_bytes()
            except OSError as error:
                raise ConfigurationError(f"cannot read {path} for single sign-on: {error.strerror}") from None

    async def authorization_url(self, attempt: Attempt, redirect_uri: str) -> str:
        def ask(session: OAuth2Session) -> str:
            endpoint = self._metadata["authorization_endpoint"]
            options = {"redirect_uri": redirect_uri, "nonce": attempt.nonce}
            url, _ = session.create_authorization_url(endpoint, attempt.state, attempt.verifier, **options)
            return str(add_params_to_uri(url, list(self._parameters.items())))

        return await self._call(ask)

    async def redeem(self, attempt: Attempt, code: str, redirect_uri: str) -> list[Tokens]:
        """The ID token and then the access token, since a cluster takes one or the other."""

        def ask(session: OAuth2Session) -> Any:
            options: dict[str, Any] = {
                "code": code,
                "code_verifier": attempt.verifier,
                "redirect_uri": redirect_uri,
                **self._transport,
            }
            return session.fetch_token(
                self._metadata["token_endpoint"], grant_type="authorization_code", **options
            )

        answer = await self._call(ask)
        tokens = self._id_token(answer)
        if claims_of(tokens.bearer).get("nonce") != attempt.nonce:
            raise Refusal(401, "the provider's token belongs to another sign-in; sign in again")
        return [tokens, _access_token(answer)]

    async def refresh(self, old: Tokens) -> Tokens:
        async def ask() -> Tokens:
            answer = await self._call(
                lambda session: session.refresh_token(
                    self._metadata["token_endpoint"], old.refresh, **self._transport
                )
            )
            new = _access_token(answer) if old.expires else self._id_token(answer)
            return new._replace(refresh=new.refresh or old.refresh)

        key = hashlib.sha256(old.refresh.encode(errors="replace")).digest()
        refreshing = self._refreshes.get(key)
        if refreshing is None or (refreshing.done() and not _is_usable(refreshing)):
            refreshing = self._refreshes[key] = asyncio.create_task(ask())
        return await _soon(asyncio.shield(refreshing))

    async def sign_out(self, tokens: Tokens, back: str) -> str:
        """Revokes the refresh token. Returns where the provider ends its own session, or else `back`."""

        def ask(session: OAuth2Session) -> str:
            if tokens.refresh and (endpoint := self._metadata.get("revocation_endpoint")):
                session.revoke_token(endpoint, tokens.refresh, "refresh_token", **self._transport)
            # Without the hint, many providers refuse to send the browser back, or ask again.
            query = {
                **({} if tokens.expires else {"id_token_hint": tokens.bearer}),
                "client_id": self._client_id,
                "post_logout_redirect_uri": back,
            }
            endpoint = self._metadata.get("end_session_endpoint")
            return add_params_to_uri(endpoint, list(query.items())) if endpoint else back

        return await _soon(self._call(ask))

    def _id_token(self, answer: Any) -> Tokens:
        tokens = Tokens(str(answer.get("id_token") or ""), str(answer.get("refresh_token") or ""))
        claims = claims_of(tokens.bearer)
        audience = claims.get("aud")
        if claims.get("iss") != self.issuer or self._client_id not in (
            audience if isinstance(audience, list) else [audience]
        ):
            raise Refusal(401, "the provider gave no ID token for this client; sign in again")
        return tokens

    async def _call(self, ask: Callable[[OAuth2Session], V]) -> V:
        try:
            return await asyncio.to_thread(self._in_session, ask)
        except AuthlibBaseError as error:
            # Only the code, since a description may quote what we sent.
            raise Refusal(401, f"the provider refused ({str(error.error)[:50]}); sign in again") from None
        except (OSError, ValueError, KeyError) as error:
            log.warning("cannot use the OpenID Connect provider", issuer=self.issuer, error=repr(error))
            raise Refusal(502, "the sign-on provider cannot be reached; runweb's log has the cause") from None

    def _in_session(self, ask: Callable[[OAuth2Session], V]) -> V:
        if time.monotonic() > self._metadata_until:
            url = f"{self.issuer.rstrip('/')}/.well-known/openid-configuration"
            with requests.Session() as discovery:
                discovery.mount("https://", _Trusting())
                answer = discovery.get(url, **self._transport)
            answer.raise_for_status()
            if (issuer := dict(answer.json()).get("issuer")) != self.issuer:
                raise ValueError(f"the provider calls itself {issuer!r}")
            self._metadata, self._metadata_until = answer.json(), time.monotonic() + _METADATA_SECONDS
        # Read each time, because a mounted Secret changes in place.
        secret = Path(self._secret_file).read_text("utf-8-sig").strip() if self._secret_file else ""
        methods = self._metadata.get("token_endpoint_auth_methods_supported", ["client_secret_basic"])
        method = (
            "none"
            if not secret
            else "client_secret_basic"
            if "client_secret_basic" in methods
            else "client_secret_post"
        )

        def ask_with(password: str) -> V:
            with OAuth2Session(
                self._client_id, password or None, method, method, self._scopes, code_challenge_method="S256"
            ) as session:
                session.mount("https://", _Trusting())
                try:
                    return ask(session)
                except requests.HTTPError as error:
                    if error.response is not None and error.response.status_code in (400, 401, 403):
                        raise AuthlibBaseError(_NO_REASON) from None
                    raise

        # RFC 6749 has a Basic password form-encoded, which Authlib leaves to us. Some providers do not decode it.
        if method == "client_secret_basic" and quote_plus(secret) != secret:
            try:
                return ask_with(quote_plus(secret))
            except AuthlibBaseError as error:
                if error.error not in _MAYBE_WRONG_SECRET:
                    raise
        return ask_with(secret)
