"""Pages. Each is a frame around one fragment, and that fragment is what the socket sends again."""

import hashlib
import json
from collections.abc import Callable
from typing import Any

import msgspec
from cachetools import LRUCache
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import render
from django.template.loader import render_to_string
from django.utils.safestring import SafeString
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from dashboard.model.values import Refusal
from dashboard.web.auth.credentials import viewer_of
from dashboard.web.errors import frame_of, refuse_page
from dashboard.web.handlers import Handler, parameters_of
from dashboard.web.pages.filters import resource_url

_REMEMBERED = 64


class Fragments:
    """Renders a value once, however many sockets show it. A value holds nothing about its viewer."""

    def __init__(self) -> None:
        self._rendered = LRUCache[bytes, msgspec.Raw](_REMEMBERED)

    def render(self, template: str, value: Any) -> msgspec.Raw:
        """The HTML, as a JSON string."""
        key = hashlib.sha256(template.encode() + msgspec.json.encode(value)).digest()
        if key not in self._rendered:
            self._rendered[key] = msgspec.Raw(json.dumps(fragment(template, value)))
        return self._rendered[key]


def fragment(template: str, value: dict[str, Any]) -> SafeString:
    return SafeString(render_to_string("live.html", {**value, "template": template}))


def page_view(handler: Handler, below: Handler | None = None) -> Callable[..., Any]:
    """`below` is a part that stays as it was loaded. Its form may be posted to the page."""

    @require_http_methods(["GET", "HEAD", *(["POST"] if below else [])])
    async def view(request: HttpRequest, **arguments: str) -> HttpResponse:
        try:
            viewer = await viewer_of(request)
            frame = await frame_of(viewer)
            value, rest = await handler.call(viewer, request.path, arguments, request.GET), ""
            if below is not None:
                answer = await below.call(viewer, request.path, arguments, request.POST or request.GET)
                rest = render_to_string(below.template, answer, request)
        except Refusal as refusal:
            return await refuse_page(request, refusal)
        context = {
            "title": value["title"],
            "fragment": fragment(handler.template, value),
            "below": SafeString(rest),
        }
        return render(request, "frame.html", {**context, **frame, "live": True})

    view.handler = handler  # type: ignore[attr-defined]
    return view


def action_view(handler: Handler) -> Callable[..., Any]:
    """What a button does where scripts are off. The script calls the API instead."""

    @require_POST
    async def view(request: HttpRequest, **arguments: str) -> HttpResponse:
        try:
            result = await handler.call(
                await viewer_of(request), request.path, arguments, parameters_of(request)
            )
        except Refusal as refusal:
            return await refuse_page(request, refusal)
        # An action that names no object belongs to the page one level up.
        back = resource_url(result.resource) if hasattr(result, "resource") else "../"
        return HttpResponseRedirect(back, status=303)

    return view


@require_safe
async def api_reference(request: HttpRequest) -> HttpResponse:
    try:
        frame = await frame_of(await viewer_of(request))
    except Refusal as refusal:
        return await refuse_page(request, refusal)
    return render(request, "api.html", {"title": "API", **frame})
