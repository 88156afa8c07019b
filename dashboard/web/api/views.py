"""The REST views. Django REST framework runs them in a thread, and each calls its handler on the event loop."""

from collections.abc import Mapping
from typing import Any, ClassVar

import msgspec
from asgiref.sync import async_to_sync
from django.http import HttpResponse
from drf_spectacular.views import SpectacularAPIView
from rest_framework.exceptions import APIException
from rest_framework.renderers import BaseRenderer
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from dashboard.model.access import Viewer
from dashboard.model.values import Refusal
from dashboard.web.auth.credentials import KubernetesToken
from dashboard.web.errors import refuse
from dashboard.web.handlers import Handler, parameters_of


class JsonRenderer(BaseRenderer):
    media_type = "application/json"
    format = "json"
    charset = None

    def render(
        self,
        data: Any,
        accepted_media_type: str | None = None,
        renderer_context: Mapping[str, Any] | None = None,
    ) -> bytes:
        return msgspec.json.encode(data)


def handle_exception(error: Exception, context: Mapping[str, Any]) -> HttpResponse | None:
    if isinstance(error, APIException):
        error = Refusal(error.status_code, str(error.detail))
    return refuse(context["request"]._request, error) if isinstance(error, Refusal) else None


class _ApiView(APIView):
    handler: ClassVar[Handler]
    renderer_classes = [JsonRenderer]

    def call(self, request: Request, arguments: Mapping[str, str]) -> Response:
        viewer = request.auth
        assert isinstance(viewer, Viewer)
        value, stale = async_to_sync(self._call)(viewer, request, arguments)
        return Response(value, headers={"Pilothouse-Stale": "true"} if stale else None)

    async def _call(self, viewer: Viewer, request: Request, arguments: Mapping[str, str]) -> tuple[Any, bool]:
        value = await self.handler.call(viewer, request.path, arguments, parameters_of(request._request))
        return value, bool(viewer.model.staleness())


class Reading(_ApiView):
    def get(self, request: Request, **arguments: str) -> Response:
        return self.call(request, arguments)


class Acting(_ApiView):
    def post(self, request: Request, **arguments: str) -> Response:
        return self.call(request, arguments)


class Schema(SpectacularAPIView):
    renderer_classes = [JsonRenderer]
    authentication_classes = [KubernetesToken]
