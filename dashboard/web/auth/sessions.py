"""A browser's session lives in its cookies, so any replica serves anyone. This sets them, and keeps them fresh."""

import contextlib
import secrets

from django.http import HttpRequest, HttpResponse
from django.utils.decorators import async_only_middleware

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
from dashboard.web.prefix import View, root

# Browsers drop a cookie of over 4096 bytes without a word.
MAX_COOKIE_BYTES = 4000
# A socket's handshake may have 8 KiB of cookies.
MAX_TOKENS_BYTES = 7000
_RENEW_SECONDS = 60


def set_cookie(response: HttpResponse, name: str, value: str, max_age: int | None = None) -> None:
    response.set_cookie(name, value, max_age, path=f"{root()}/", httponly=True, samesite="Lax")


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


@async_only_middleware
def keep_fresh(get_response: View) -> View:
    async def middleware(request: HttpRequest) -> HttpResponse:
        renewed = await _renew(request)
        request.COOKIES.update(renewed)
        response = await get_response(request)
        if COOKIE in response.cookies:  # the view has signed the user in or out
            return response
        store(request, response, renewed)
        return response

    return middleware


async def _renew(request: HttpRequest) -> dict[str, str]:
    site, (token, session) = site_of(request), credentials_of(request)
    refresh = request.COOKIES.get(REFRESH_COOKIE)
    if (
        site.provider
        and refresh
        and session
        and seconds_left(token) < _RENEW_SECONDS
        and not site.model.sign_outs.has_ended(session)
    ):
        # The token that the request has may still be good. If not, the view asks the user to sign in.
        with contextlib.suppress(Refusal):
            tokens = await site.provider.refresh(refresh)
            return cookies_for(Tokens(tokens.id, tokens.refresh or refresh))
    return {}
