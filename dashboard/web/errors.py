"""Every failure in one shape: JSON under /api/v1/, and a page elsewhere."""

import contextlib
from collections.abc import Mapping
from typing import Any

import msgspec
from asgiref.sync import async_to_sync
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from dashboard.features import navigation
from dashboard.model.access import Viewer
from dashboard.model.values import Refusal
from dashboard.web.auth.credentials import COOKIE, site_of, viewer_of
from dashboard.web.prefix import root

API = "/api/v1/"


async def frame_of(viewer: Viewer) -> dict[str, Any]:
    """What the frame around a page shows of the signed-in user."""
    return {
        "user": viewer.user.username,
        "sees_control_plane": await viewer.may_see_control_plane(),
        "links": navigation(viewer.model),
        "stale": viewer.model.staleness(),
    }


async def refuse_page(request: HttpRequest, refusal: Refusal) -> HttpResponse:
    """Whoever is signed in keeps the navigation and the sign-out, whatever went wrong."""
    frame = {}
    if refusal.status not in (401, 503) and not request.path_info.startswith(API):
        with contextlib.suppress(Refusal):
            frame = await frame_of(await viewer_of(request))
    return refuse(request, refusal, frame)


def refuse(request: HttpRequest, refusal: Refusal, frame: Mapping[str, Any] = {}) -> HttpResponse:
    if request.path_info.startswith(API):
        response = HttpResponse(msgspec.json.encode(refusal.body), "application/json", refusal.status)
    elif refusal.status == 401:
        had_token = bool(request.COOKIES.get(COOKIE))
        back = request.get_full_path() if request.method == "GET" else f"{root()}/"
        response = sign_in_page(request, back, str(refusal) if had_token else "", 401)
    else:
        # A live page turns into the real one once the object, the right or the API server is there.
        watchable = request.method == "GET" and hasattr(
            getattr(request.resolver_match, "func", None), "handler"
        )
        context = {
            **frame,
            "error": refusal.body.error,
            "live": watchable and (bool(frame) or refusal.status == 503),
        }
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
    return async_to_sync(refuse_page)(
        request, Refusal(404, "there is no such route; each ends in a slash, and /api/ lists the API's")
    )


def server_error(request: HttpRequest) -> HttpResponse:
    return refuse(request, Refusal(500, "the server failed; its log has the cause"))


def csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    return async_to_sync(refuse_page)(
        request, Refusal(403, f"the CSRF check failed: {reason} Reload the page and try again.")
    )
