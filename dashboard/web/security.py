"""The headers and limits that hold for every route."""

from typing import Any

import msgspec
from django.http import HttpRequest, HttpResponse
from django.utils.decorators import async_only_middleware

from dashboard.model.values import Refusal
from dashboard.web.auth.credentials import site_of
from dashboard.web.prefix import Application, View, without_prefix

MAX_BODY_BYTES = 64 * 1024
# For a page's form, which may hold an event to test.
MAX_FORM_BYTES = 2 * 1024 * 1024
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
    "base-uri 'none'; frame-ancestors 'none'; form-action 'self'"
)


@async_only_middleware
def protect(get_response: View) -> View:
    async def middleware(request: HttpRequest) -> HttpResponse:
        response = await get_response(request)
        # Signing out is a form that ends at the provider, whose host for that need not be the issuer's.
        response["Content-Security-Policy"] = _POLICY + (" https:" if site_of(request).provider else "")
        response["X-Content-Type-Options"] = "nosniff"
        response["Referrer-Policy"] = "same-origin"
        response["Cross-Origin-Opener-Policy"] = "same-origin"
        # An answer is one user's, and must be checked again before each use. Back would show a stored page unchecked.
        is_page = response.get("Content-Type", "").startswith("text/html")
        response.setdefault("Cache-Control", "no-store" if is_page else "private, no-cache")
        for cookie in response.cookies.values():
            cookie["secure"] = request.is_secure()
        return response

    return middleware


def limit_bodies(application: Application) -> Application:
    """Django stores a whole body before any view runs, so the size is checked in front of it."""

    async def limited(scope: Any, receive: Any, send: Any) -> None:
        headers = dict(scope["headers"])
        most = (
            MAX_BODY_BYTES
            if without_prefix(scope["path"]).startswith(("/api/", "/sign-"))
            else MAX_FORM_BYTES
        )
        if b"transfer-encoding" in headers:
            refusal = Refusal(411, "send the body with a Content-Length")
        elif int(headers.get(b"content-length", 0)) > most:
            refusal = Refusal(413, f"a request's body may have {most} bytes at most")
        else:
            await application(scope, receive, send)
            return
        answer = [(b"content-type", b"application/json"), (b"connection", b"close")]
        await send({"type": "http.response.start", "status": refusal.status, "headers": answer})
        await send({"type": "http.response.body", "body": msgspec.json.encode(refusal.body)})

    return limited
