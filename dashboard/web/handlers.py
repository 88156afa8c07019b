"""Calls an answer function with a URL's parameters. Requests and sockets share it, so both get the same value."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_type_hints

import msgspec
from django.http import HttpRequest, QueryDict

from dashboard.answers.paging import Page, Query
from dashboard.features import Answer, Panel
from dashboard.model.access import Viewer
from dashboard.model.diagnosis.outages import NO_API_SERVER, NO_LEADER, NO_MANAGER
from dashboard.model.values import Refusal

_WHERE = re.compile(r"(?P<what>.*) - at `\$\.(?P<name>.*)`", re.DOTALL)


@dataclass(frozen=True)
class Handler:
    """The annotations of `answer` say which parameters it takes and what it gives."""

    answer: Answer
    # For a page: the template that renders the value.
    template: str = ""
    # For a page: what features add to it. The template gets their results as `panels`.
    panels: Sequence[Panel] = ()

    @cached_property
    def shapes(self) -> tuple[type[Query], Any]:
        _viewer, query, result = get_type_hints(self.answer).values()
        return query, result

    async def call(
        self, viewer: Viewer, path: str, arguments: Mapping[str, str], parameters: QueryDict
    ) -> Any:
        value = await self.answer(viewer, self._query(arguments, parameters))
        if isinstance(value, Page) and value.next:
            return msgspec.structs.replace(value, next=path + value.next)
        if not self.template:
            return value
        outages = viewer.model.outages(await viewer.may_see_control_plane())
        return {
            **value,
            "panels": [panel for each in self.panels if (panel := await each(viewer, value))],
            "outages": outages,
            "unverified": any(each.reason in (NO_API_SERVER, NO_MANAGER, NO_LEADER) for each in outages),
        }

    def _query(self, arguments: Mapping[str, str], parameters: QueryDict) -> Query:
        shape = self.shapes[0]
        known = [name for name in shape.__struct_encode_fields__ if name not in arguments]
        # A form sends its empty fields too.
        given = {name: value for name, value in parameters.items() if value}
        # A link to a page may have picked up a tracking parameter. In a script, a stray one is a typing error.
        if not self.template and (unknown := [name for name in given if name not in known]):
            hint = f"use {', '.join(known)}" if known else "this route takes none"
            raise Refusal(400, f"unknown parameter {unknown[0][:100]!r}; {hint}")
        try:
            return msgspec.convert(
                {**{name: given[name] for name in known if name in given}, **arguments}, shape, strict=False
            )
        except msgspec.ValidationError as error:
            raise Refusal(400, _explain(shape, str(error))) from None


def parameters_of(request: HttpRequest) -> QueryDict:
    """The URL's, and a posted form's. What a user writes in a form may be too long or too private for a URL."""
    parameters = request.GET.copy()
    parameters.update(request.POST)
    parameters.pop("csrfmiddlewaretoken", None)
    return parameters


def _explain(shape: type[Query], error: str) -> str:
    where = _WHERE.fullmatch(error)
    if where is None:
        return error[:300]
    allowed = parameter_schemas(shape)[where["name"]].get("enum")
    return f"{where['name']}: " + (
        f"write one of {', '.join(allowed)}" if allowed else where["what"][:200].lower()
    )


def parameter_schemas(shape: type[Query]) -> dict[str, dict[str, Any]]:
    """Each parameter's JSON Schema, with enums written out and without the null that stands for "not given"."""
    definitions = msgspec.json.schema(shape)["$defs"]
    schemas = {}
    for name, schema in definitions[shape.__name__]["properties"].items():
        flat = {
            **schema,
            **next((each for each in schema.get("anyOf", ()) if each.get("type") != "null"), {}),
        }
        if "$ref" in flat:
            flat["enum"] = definitions[flat["$ref"].rpartition("/")[2]]["enum"]
        kept = {
            key: value
            for key, value in flat.items()
            if key not in ("anyOf", "$ref") and value not in (None, "")
        }
        schemas[name] = {"type": "string", **kept}
    return schemas
