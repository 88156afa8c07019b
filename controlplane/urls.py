"""Every route. The socket, at /ws/, watches these same URLs."""

from collections.abc import Awaitable, Callable
from typing import Any

from django.urls import URLPattern, path

from dashboard.answers import (
    actions,
    admission,
    conditions,
    controllers,
    gates,
    replicas,
    resource,
    resources,
)
from dashboard.answers import overview as session
from dashboard.eventing import dead_letters, flow, overview, targets, tester
from dashboard.eventing import screens as eventing
from dashboard.web import errors
from dashboard.web.api import views as api
from dashboard.web.api.openapi import described
from dashboard.web.handlers import Handler, Panel
from dashboard.web.pages import assets, screens, signin
from dashboard.web.pages import views as pages

Answer = Callable[[Any, Any], Awaitable[Any]]


def _api(route: str, answer: Answer, base: type[api.Reading | api.Acting] = api.Reading) -> URLPattern:
    handler = Handler(answer)
    view: type[api.Reading | api.Acting] = described(route, handler)(
        type(answer.__name__, (base,), {"handler": handler})
    )
    return path(f"api/v1/{route}", view.as_view())


def _page(
    route: str, screen: Answer, template: str, *panels: Panel, below: Handler | None = None
) -> URLPattern:
    return path(route, pages.page_view(Handler(screen, f"{template}.html", panels), below))


def _action(route: str, answer: Answer) -> list[URLPattern]:
    """In the API, and for a page's button."""
    return [_api(route, answer, api.Acting), path(route, pages.action_view(Handler(answer)))]


_OBJECT = "resources/<kind>/<namespace>/<name>/"
_LETTERS = "dead-letters/<namespace>/<trigger>/"
_TESTER = Handler(eventing.tester_screen, "eventing/tester.html")

urlpatterns = [
    _api("overview/", overview.get_overview),
    _api("resources/", resources.list_resources),
    _api(_OBJECT, resource.get_resource),
    *_action(f"{_OBJECT}<action>/", actions.act),
    _api("conditions/", conditions.list_conditions),
    _api("targets/", targets.list_targets),
    _api("targets/status/", targets.get_targets_status),
    _api("targets/<namespace>/<broker>/", flow.get_flow),
    _api("targets/<namespace>/<broker>/match/", tester.match_event),
    _api(_LETTERS, dead_letters.list_dead_letters),
    _api(f"{_LETTERS}letters/<key>/", dead_letters.get_dead_letter),
    *_action(f"{_LETTERS}replay/", dead_letters.replay_dead_letters),
    *_action(f"{_LETTERS}purge/", dead_letters.purge_dead_letters),
    _api("controllers/", controllers.list_controllers),
    _api("controllers/<name>/", controllers.get_controller),
    _api("feature-gates/", gates.list_gates),
    _api("feature-gates/preview/", gates.preview_flags),
    _api("replicas/", replicas.list_replicas),
    _api("admission/", admission.get_admission),
    _api("session/", session.get_session),
    path("api/v1/schema/", api.Schema.as_view()),
    _page("", screens.overview_screen, "pages/overview", eventing.overview_panel),
    _page("resources/", screens.resources_screen, "pages/resources"),
    _page(_OBJECT, screens.resource_screen, "pages/resource", eventing.object_panel),
    _page("conditions/", screens.conditions_screen, "pages/conditions"),
    _page("targets/", eventing.targets_screen, "eventing/targets"),
    _page("targets/<namespace>/<broker>/", eventing.flow_screen, "eventing/flow", below=_TESTER),
    _page(_LETTERS, eventing.letters_screen, "eventing/letters"),
    _page(f"{_LETTERS}letters/<key>/", eventing.letter_screen, "eventing/letter"),
    _page("controllers/", screens.controllers_screen, "pages/controllers"),
    _page("controllers/<name>/", screens.controller_screen, "pages/controller"),
    _page("feature-gates/", screens.gates_screen, "pages/gates"),
    _page("replicas/", screens.replicas_screen, "pages/replicas"),
    _page("admission/", screens.admission_screen, "pages/admission"),
    path("api/", pages.api_reference),
    path("sign-in/", signin.sign_in),
    path("sign-in/provider/", signin.go_to_provider),
    path("sign-in/callback/", signin.back_from_provider),
    path("sign-out/", signin.sign_out),
    path("static/<name>", assets.static_file),
    path("healthz", assets.probe),
    path("readyz", assets.probe),
]

handler400 = errors.bad_request
handler404 = errors.not_found
handler500 = errors.server_error
