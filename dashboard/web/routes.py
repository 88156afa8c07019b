"""The core's routes, and Django's URL patterns for these and the features'. The socket watches the same URLs."""

from collections.abc import Iterator, Sequence

from django.urls import URLPattern, path

from dashboard.answers import (
    actions,
    admission,
    conditions,
    controllers,
    gates,
    overview,
    replicas,
    resource,
    resources,
)
from dashboard.features import OBJECT_ROUTE, Answer, Pages, View
from dashboard.web.api.openapi import described
from dashboard.web.api.views import Acting, Reading, Schema
from dashboard.web.handlers import Handler
from dashboard.web.pages import assets, filters, screens, signin, views

CORE = Pages(
    readings={
        "overview/": overview.get_overview,
        "resources/": resources.list_resources,
        OBJECT_ROUTE: resource.get_resource,
        "conditions/": conditions.list_conditions,
        "controllers/": controllers.list_controllers,
        "controllers/<name>/": controllers.get_controller,
        "feature-gates/": gates.list_gates,
        "feature-gates/preview/": gates.preview_flags,
        "replicas/": replicas.list_replicas,
        "admission/": admission.get_admission,
        "session/": overview.get_session,
    },
    actions={f"{OBJECT_ROUTE}<action>/": actions.act},
    screens={
        "": View(screens.overview_screen, "pages/overview.html"),
        "resources/": View(screens.resources_screen, "pages/resources.html"),
        OBJECT_ROUTE: View(screens.resource_screen, "pages/resource.html"),
        "conditions/": View(screens.conditions_screen, "pages/conditions.html"),
        "controllers/": View(screens.controllers_screen, "pages/controllers.html"),
        "controllers/<name>/": View(screens.controller_screen, "pages/controller.html"),
        "feature-gates/": View(screens.gates_screen, "pages/gates.html"),
        "replicas/": View(screens.replicas_screen, "pages/replicas.html"),
        "admission/": View(screens.admission_screen, "pages/admission.html"),
    },
)


def url_patterns(features: Sequence[Pages]) -> Iterator[URLPattern]:
    parts = [CORE, *features]
    for each in parts:
        filters.register.filters.update(each.template_filters)
    for route, answer in {route: answer for each in parts for route, answer in each.readings.items()}.items():
        yield _api(route, answer, Reading)
    for route, answer in {route: answer for each in parts for route, answer in each.actions.items()}.items():
        yield _api(route, answer, Acting)
        yield path(route, views.action_view(Handler(answer)))
    for route, screen in {route: screen for each in parts for route, screen in each.screens.items()}.items():
        panels = [panel for each in parts for panel in each.panels.get(route, ())]
        below = Handler(screen.below.answer, screen.below.template) if screen.below else None
        yield path(route, views.page_view(Handler(screen.answer, screen.template, panels), below))
    yield from (
        path("api/v1/schema/", Schema.as_view()),
        path("api/", views.api_reference),
        path("sign-in/", signin.sign_in),
        path("sign-in/provider/", signin.go_to_provider),
        path("sign-in/callback/", signin.back_from_provider),
        path("sign-out/", signin.sign_out),
        path("static/<name>", assets.static_file),
        path("healthz", assets.probe),
        path("readyz", assets.probe),
    )


def _api(route: str, answer: Answer, base: type[Reading | Acting]) -> URLPattern:
    handler = Handler(answer)
    view: type[Reading | Acting] = described(route, handler)(
        type(answer.__name__, (base,), {"handler": handler})
    )
    return path(f"api/v1/{route}", view.as_view())
