"""A browser's session lives in its cookies, so any replica serves anyone. This sets them, and keeps them fresh."""

import re
import secrets

from django.http import HttpRequest, HttpResponse

from dashboard.model.values import Refusal
from dashboard.web.auth.credentials import (
    COOKIE,
    EXPIRES_COOKIE,
    REFRESH_COOKIE,
    REST_COOKIE,
    SESSION_COOKIE,
    credentials_of,
    site_of,
)
from dashboard.web.auth.oidc import Tokens
from dashboard.web.prefix import root

# Browsers drop a cookie of over 4096 bytes without a word.
MAX_COOKIE_BYTES = 4000
# A socket's handshake may have 8 KiB of cookies.
MAX_TOKENS_BYTES = 7000
_RENEW_SECONDS = 60


def set_cookie(response: HttpResponse, name: str, value: str) -> None:
    response.set_cookie(name, value, path=f"{root()}/", httponly=True, samesite="Lax")


def store(request: HttpRequest, response: HttpResponse, cookies: dict[str, str]) -> None:
    """An empty value removes its cookie."""
    for name, value in cookies.items():
        if value:
            set_cookie(response, name, value)
        elif name in request.COOKIES:
            response.delete_cookie(name, f"{root()}/", samesite="Lax")


def cookies_for(tokens: Tokens) -> dict[str, str]:
    fits = len(tokens.refresh) <= min(MAX_COOKIE_BYTES, MAX_TOKENS_BYTES - len(tokens.bearer))
    return {
        COOKIE: tokens.bearer[:MAX_COOKIE_BYTES],
        REST_COOKIE: tokens.bearer[MAX_COOKIE_BYTES:],
        REFRESH_COOKIE: tokens.refresh if fits else "",
        EXPIRES_COOKIE: str(tokens.expires or ""),
    }


def tokens_of(request: HttpRequest) -> Tokens:
    expires = request.COOKIES.get(EXPIRES_COOKIE, "")
    return Tokens(
        credentials_of(request).token,
        request.COOKIES.get(REFRESH_COOKIE, ""),
        int(expires) if re.fullmatch("[0-9]{1,12}", expires) else 0,
    )


def new_session() -> dict[str, str]:
    return {SESSION_COOKIE: secrets.token_urlsafe(24)}


async def renew(request: HttpRequest) -> dict[str, str]:
    """New cookies, if the token is about to expire. Raises Refusal if it has, and the provider cannot be asked."""
    site, session, tokens = site_of(request), credentials_of(request).session, tokens_of(request)
    due = tokens.refresh and session and tokens.seconds_left < _RENEW_SECONDS
    if not (site.provider and due) or site.model.sign_outs.has_ended(session):
        return {}
    try:
        return cookies_for(await site.provider.refresh(tokens))
    except Refusal as refusal:
        if refusal.status == 502 and tokens.seconds_left <= 0:
            raise Refusal(502, f"your sign-in cannot be renewed: {refusal}") from None
        # The token that the request has may still be good. If not, the view asks the user to sign in.
        return {}
