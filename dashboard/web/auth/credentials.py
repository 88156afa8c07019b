"""Finds a request's Kubernetes token, and holds the one-time sign-in link."""

import hmac
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from asgiref.sync import async_to_sync
from django.http import HttpRequest
from rest_framework.authentication import SessionAuthentication
from rest_framework.request import Request

from dashboard.model.access import Viewer, identify
from dashboard.model.cluster import ReadModel
from dashboard.web.auth.oidc import Provider

COOKIE = "pilothouse-token"
# The rest of a token that is too long for one cookie.
REST_COOKIE = "pilothouse-token-rest"
REFRESH_COOKIE = "pilothouse-refresh"
# When the token expires, if it is an access token.
EXPIRES_COOKIE = "pilothouse-token-expires"
# A random name for one sign-in, by which its sign-out ends its sockets.
SESSION_COOKIE = "pilothouse-session"


class Credentials(NamedTuple):
    token: str
    session: str = ""


class SignInLink:
    """A code that can be exchanged for `token` once, on the process that printed it."""

    def __init__(self, token: str) -> None:
        self.code = secrets.token_urlsafe(32)
        self._token = token

    def redeem(self, code: str) -> str:
        """The token, or nothing."""
        if not hmac.compare_digest(code.encode(errors="replace"), self.code.encode()):
            return ""
        token, self._token = self._token, ""
        return token


@dataclass(frozen=True)
class Site:
    """What the views need of their process. It reaches them in the ASGI scope."""

    model: ReadModel
    link: SignInLink | None = None
    provider: Provider | None = None


def site_of(request: Any) -> Site:
    site: Site = request.scope["site"]
    return site


def is_bearer(authorization: str) -> bool:
    """Whether the header holds a token for us. Any other scheme is meant for a proxy in front of us."""
    return authorization.partition(" ")[0].lower() == "bearer"


def credentials_in(authorization: str, cookies: Mapping[str, str]) -> Credentials:
    """A Bearer header decides, so that a request with a wrong one never acts as the cookie's user."""
    if is_bearer(authorization):
        return Credentials(authorization.partition(" ")[2].strip())
    return Credentials(
        cookies.get(COOKIE, "") + cookies.get(REST_COOKIE, ""), cookies.get(SESSION_COOKIE, "")
    )


def credentials_of(request: HttpRequest) -> Credentials:
    return credentials_in(request.headers.get("Authorization", ""), request.COOKIES)


async def viewer_of(request: HttpRequest) -> Viewer:
    return await identify(site_of(request).model, *credentials_of(request))


class KubernetesToken(SessionAuthentication):
    """Django REST framework's way in."""

    def authenticate(self, request: Request) -> tuple[Any, Viewer]:
        viewer = async_to_sync(viewer_of)(request._request)
        # A browser adds the cookie to any site's request, but never the header.
        if not is_bearer(request.headers.get("Authorization", "")):
            self.enforce_csrf(request._request)  # type: ignore[arg-type]
        return viewer.user, viewer
