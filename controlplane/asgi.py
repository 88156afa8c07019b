"""The ASGI application: Django for HTTP, and Channels for the live feed. `runweb` builds and serves it."""

from typing import Any

import django
from channels.routing import ProtocolTypeRouter, URLRouter
from django.core.handlers.asgi import ASGIHandler
from django.urls import get_resolver, path, re_path

from dashboard.web.auth.credentials import Site
from dashboard.web.feed import Feed
from dashboard.web.pages.views import Fragments
from dashboard.web.prefix import Application, under_prefix
from dashboard.web.security import limit_bodies
from dashboard.web.settings import PATH_PREFIX


def application(site: Site) -> Application:
    django.setup()
    # Imports every view now, and not in the middle of the first request.
    get_resolver().resolve("/")
    sockets: list[Any] = [path("ws/", Feed.as_asgi(fragments=Fragments())), re_path("", _no_such_socket)]  # type: ignore[arg-type]
    router: Any = ProtocolTypeRouter({"http": limit_bodies(ASGIHandler()), "websocket": URLRouter(sockets)})

    async def with_site(scope: Any, receive: Any, send: Any) -> None:
        await router({**scope, "site": site}, receive, send)

    return under_prefix(with_site, site.model.settings[PATH_PREFIX])


async def _no_such_socket(scope: Any, receive: Any, send: Any) -> None:
    await send({"type": "websocket.close"})
