"""Describes each route from the types of its answer, so that the schema cannot drift from the JSON."""

import re
from typing import Any

import msgspec
from drf_spectacular.extensions import OpenApiAuthenticationExtension
from drf_spectacular.utils import OpenApiParameter, OpenApiResponse, extend_schema

from dashboard.model.values import Error
from dashboard.web.handlers import Handler, parameter_schemas
from dashboard.web.prefix import root

_COMPONENT = "#/components/schemas/{name}"
_ERRORS = {
    400: "A parameter is wrong.",
    401: "There is no valid token.",
    403: "RBAC does not allow it.",
    404: "There is no such thing.",
    409: "The object's state does not allow it.",
    429: "The data plane is busy. Try again.",
    502: "The data plane does not answer.",
    503: "The API server cannot be asked.",
}


class _TokenScheme(OpenApiAuthenticationExtension):  # type: ignore[no-untyped-call]
    target_class = "dashboard.web.auth.credentials.KubernetesToken"
    name = "kubernetesToken"

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer", "description": "Any token that the cluster accepts."}


def described(route: str, handler: Handler) -> Any:
    """A decorator for the route's view."""
    query, result = handler.shapes
    in_path = re.findall(r"<(\w+)>", route)
    parameters = [
        OpenApiParameter(
            name,
            {key: value for key, value in schema.items() if key != "description"},
            OpenApiParameter.PATH if name in in_path else OpenApiParameter.QUERY,
            description=schema.get("description", ""),
        )
        for name, schema in parameter_schemas(query).items()
    ]
    (success, failure), _ = msgspec.json.schema_components([result, Error], ref_template=_COMPONENT)
    summary, _, more = (handler.answer.__doc__ or "").partition(". ")
    return extend_schema(
        operation_id=handler.answer.__name__,
        summary=summary.removesuffix("."),
        description=more or summary,
        parameters=parameters,
        request=None,
        responses={
            200: OpenApiResponse(success, "The answer."),
            **{status: OpenApiResponse(failure, text) for status, text in _ERRORS.items()},
        },
    )


def add_components(result: dict[str, Any], generator: Any, **_: Any) -> dict[str, Any]:
    views = (callback.cls for *_, callback in generator.endpoints)
    shapes = [view.handler.shapes[1] for view in views if hasattr(view, "handler")]
    result["components"]["schemas"] = msgspec.json.schema_components(
        [Error, *shapes], ref_template=_COMPONENT
    )[1]
    return {**result, "servers": [{"url": root()}]} if root() else result
