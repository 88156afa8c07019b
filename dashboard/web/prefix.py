"""Serves everything under a path prefix, for a host name that is shared with other applications."""

from collections.abc import Awaitable, Callable
from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponse

Application = Callable[[Any, Any, Any], Awaitable[None]]
View = Callable[[HttpRequest], Awaitable[HttpResponse]]


def root() -> str:
    """What goes in front of each of our paths: the prefix, or nothing."""
    return settings.FORCE_SCRIPT_NAME or ""


def without_prefix(path: str) -> str:
    return (path.removeprefix(root()) or "/") if f"{path}/".startswith(f"{root()}/") else path


def under_prefix(application: Application, prefix: str) -> Application:
    """A path without the prefix is served too, for the kubelet's probes and for a proxy that strips it."""
    settings.FORCE_SCRIPT_NAME = prefix or None
    settings.CSRF_COOKIE_PATH = f"{prefix}/"

    async def prefixed(scope: Any, receive: Any, send: Any) -> None:
        await application(
            {**scope, "root_path": prefix, "path": prefix + without_prefix(scope["path"])}, receive, send
        )

    return prefixed
