"""Every failure in one shape: JSON under /api/v1/, and a page elsewhere."""

from typing import Any

import msgspec
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from dashboard.model.values import Refusal
from dashboard.web.credentials import COOKIE

API = "/api/v1/"


def refuse(request: HttpRequest, refusal: Refusal, user: str = "") -> HttpResponse:
    if request.path.startswith(API):
        response = HttpResponse(msgspec.json.encode(refusal.body), "application/json", refusal.status)
    elif refusal.status == 401:
        had_token = bool(request.COOKIES.get(COOKIE))
        back = request.get_full_path() if request.method == "GET" else "/"
        context: dict[str, Any] = {"next": back, "problem": str(refusal) if had_token else ""}
        response = render(request, "sign_in.html", context, status=401)
    else:
        context = {"error": refusal.body.error, "user": user, "live": bool(user) and request.method == "GET"}
        response = render(request, "refused.html", context, status=refusal.status)
    if refusal.status == 401:
        response["WWW-Authenticate"] = "Bearer"
    return response


def bad_request(request: HttpRequest, exception: Any = None) -> HttpResponse:
    return refuse(request, Refusal(400, "the request is malformed or too large"))


def not_found(request: HttpRequest, exception: Any = None) -> HttpResponse:
    return refuse(
        request, Refusal(404, "there is no such route; each ends in a slash, and /api/ lists the API's")
    )


def server_error(request: HttpRequest) -> HttpResponse:
    return refuse(request, Refusal(500, "the server failed; its log has the cause"))


def csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    return refuse(request, Refusal(403, f"the CSRF check failed: {reason} Reload the page and try again."))
