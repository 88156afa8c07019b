"""A browser's session lives in its cookies, so any replica serves anyone. This sets them, and keeps them fresh."""

import secrets

from django.http import HttpRequest, HttpResponse

from dashboard.model.values import Refusal
from dashboard.web.auth.credentials import (
    COOKIE,
    REFRESH_COOKIE,
    REST_COOKIE,
    SESSION_COOKIE,
    credentials_of,
    site_of,
)
from dashboard.web.auth.oidc import Tokens, seconds_left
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
    fits = len(tokens.refresh) <= min(MAX_COOKIE_BYTES, MAX_TOKENS_BYTES - len(tokens.id))
    return {
        COOKIE: tokens.id[:MAX_COOKIE_BYTES],
        REST_COOKIE: tokens.id[MAX_COOKIE_BYTES:],
        REFRESH_COOKIE: tokens.refresh if fits else "",
    }


def new_session() -> dict[str, str]:
    return {SESSION_COOKIE: secrets.token_urlsafe(24)}


async def renew(request: HttpRequest) -> dict[str, str]:
    """New cookies, if the token is about to expire. Raises Refusal if it has, and the provider cannot be asked."""
    site, (token, session) = site_of(request), credentials_of(request)
    refresh = request.COOKIES.get(REFRESH_COOKIE)
    due = (
        refresh
        and session
        and seconds_left(token) < _RENEW_SECONDS
        and not site.model.sign_outs.has_ended(session)
    )
    if not (site.provider and refresh and due):
        return {}
    try:
        tokens = await site.provider.refresh(refresh)
    except Refusal as refusal:
        if refusal.status == 502 and seconds_left(token) <= 0:
            raise Refusal(502, f"your sign-in cannot be renewed: {refusal}") from None
        # The token that the request has may still be good. If not, the view asks the user to sign in.
        return {}
    return cookies_for(Tokens(tokens.id, tokens.refresh or refresh))
