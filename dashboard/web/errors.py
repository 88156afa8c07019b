"""Every failure in one shape: JSON under /api/v1/, and a page elsewhere."""

from typing import Any

import msgspec
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from dashboard.model.values import Refusal
from dashboard.web.auth.credentials import COOKIE, site_of
from dashboard.web.prefix import root

API = "/api/v1/"


def refuse(request: HttpRequest, refusal: Refusal, user: str = "") -> HttpResponse:
    if request.path_info.startswith(API):
        response = HttpResponse(msgspec.json.encode(refusal.body), "application/json", refusal.status)
    elif refusal.status == 401:
        had_token = bool(request.COOKIES.get(COOKIE))
        back = request.get_full_path() if request.method == "GET" else f"{root()}/"
        response = sign_in_page(request, back, str(refusal) if had_token else "", 401)
    else:
        # A live page turns into the real one once the object, the right or the API server is there.
        live = (bool(user) or refusal.status == 503) and request.method == "GET"
        context = {"error": refusal.body.error, "user": user, "live": live}
        response = render(request, "refused.html", context, status=refusal.status)
    if refusal.status == 401:
        response["WWW-Authenticate"] = "Bearer"
    return response


def sign_in_page(request: HttpRequest, target: str, problem: str = "", status: int = 200) -> HttpResponse:
    context = {"next": target, "problem": problem, "single_sign_on": site_of(request).provider is not None}
    return render(request, "sign_in.html", context, status=status)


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
