"""Every route. The socket, at /ws/, watches these same URLs."""

from collections.abc import Awaitable, Callable
from typing import Any

from django.urls import URLPattern, path

from dashboard.answers import (
    actions,
    admission,
    conditions,
    controllers,
    flow,
    gates,
    overview,
    replicas,
    resource,
    resources,
    targets,
    tester,
)
from dashboard.web import api, assets, errors, pages, screens, signin
from dashboard.web.openapi import described
from dashboard.web.questions import Question

Answer = Callable[[Any, Any], Awaitable[Any]]


def _api(route: str, answer: Answer, base: type[api.Reading | api.Acting] = api.Reading) -> URLPattern:
    question = Question(answer)
    view: type[api.Reading | api.Acting] = described(route, question)(
        type(answer.__name__, (base,), {"question": question})
    )
    return path(f"api/v1/{route}", view.as_view())


def _page(route: str, screen: Answer, template: str) -> URLPattern:
    return path(route, pages.page_view(Question(screen, f"pages/{template}.html")))


_OBJECT = "resources/<kind>/<namespace>/<name>/"

urlpatterns = [
    _api("overview/", overview.get_overview),
    _api("resources/", resources.list_resources),
    _api(_OBJECT, resource.get_resource),
    _api(f"{_OBJECT}<action>/", actions.act, api.Acting),
    _api("conditions/", conditions.list_conditions),
    _api("targets/", targets.list_targets),
    _api("targets/status/", targets.get_targets_status),
    _api("targets/<namespace>/<broker>/", flow.get_flow),
    _api("targets/<namespace>/<broker>/match/", tester.match_event),
    _api("controllers/", controllers.list_controllers),
    _api("controllers/<name>/", controllers.get_controller),
    _api("feature-gates/", gates.list_gates),
    _api("feature-gates/preview/", gates.preview_flags),
    _api("replicas/", replicas.list_replicas),
    _api("admission/", admission.get_admission),
    path("api/v1/schema/", api.Schema.as_view()),
    _page("", screens.overview_screen, "overview"),
    _page("resources/", screens.resources_screen, "resources"),
    _page(_OBJECT, screens.resource_screen, "resource"),
    path(f"{_OBJECT}<action>/", pages.take_action),
    _page("conditions/", screens.conditions_screen, "conditions"),
    _page("targets/", screens.targets_screen, "targets"),
    _page("targets/<namespace>/<broker>/", screens.flow_screen, "flow"),
    _page("controllers/", screens.controllers_screen, "controllers"),
    _page("controllers/<name>/", screens.controller_screen, "controller"),
    _page("feature-gates/", screens.gates_screen, "gates"),
    _page("replicas/", screens.replicas_screen, "replicas"),
    _page("admission/", screens.admission_screen, "admission"),
    path("api/", pages.api_reference),
    path("sign-in/", signin.sign_in),
    path("sign-out/", signin.sign_out),
    path("static/<name>", assets.static_file),
    path("healthz", assets.probe),
    path("readyz", assets.probe),
]

handler400 = errors.bad_request
handler404 = errors.not_found
handler500 = errors.server_error
