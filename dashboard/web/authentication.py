"""Django REST framework's way in: a Kubernetes token, in the header or in the cookie."""

from typing import Any

from asgiref.sync import async_to_sync
from rest_framework.authentication import SessionAuthentication
from rest_framework.request import Request

from dashboard.model.access import Viewer
from dashboard.web.credentials import is_bearer, viewer_of


class KubernetesToken(SessionAuthentication):
    def authenticate(self, request: Request) -> tuple[Any, Viewer]:
        viewer = async_to_sync(viewer_of)(request._request)
        # A browser adds the cookie to any site's request, but never the header.
        if not is_bearer(request.headers.get("Authorization", "")):
            self.enforce_csrf(request)
        return viewer.user, viewer
