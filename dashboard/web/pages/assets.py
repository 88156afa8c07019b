"""The few static files, and the probes. These and the sign-in page are all that needs no token."""

import mimetypes
from functools import cache
from importlib.resources import files

from django.http import Http404, HttpRequest, HttpResponse
from django.views.decorators.http import require_safe

from dashboard.web.auth.credentials import site_of


@cache
def _contents() -> dict[str, bytes]:
    swagger = files("drf_spectacular_sidecar") / "static/drf_spectacular_sidecar/swagger-ui-dist"
    found = [
        *(files("dashboard") / "static").iterdir(),
        swagger / "swagger-ui-bundle.js",
        swagger / "swagger-ui.css",
    ]
    return {each.name: each.read_bytes() for each in found}


@require_safe
async def static_file(request: HttpRequest, name: str) -> HttpResponse:
    if name not in _contents():
        raise Http404
    return HttpResponse(_contents()[name], f"{mimetypes.guess_type(name)[0]}; charset=utf-8")


@require_safe
async def probe(request: HttpRequest) -> HttpResponse:
    """Serves both probes. The port opens only after the first list, and a stale cache is shown with a banner."""
    dead = site_of(request).model.dead_watches()
    return HttpResponse("a watch has ended\n" if dead else "ok\n", "text/plain", 503 if dead else 200)
