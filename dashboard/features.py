"""What a feature adds to the dashboard, as one value. The core's own routes are written in the same words."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any, NamedTuple

from dashboard.model.access import Viewer
from dashboard.model.cluster import FeatureModel, ReadModel
from reconcilers.runtime.manager.registry import Registry
from reconcilers.runtime.sdk.feature import Feature, Grant

# Its annotations say which parameters it takes and what it gives.
Answer = Callable[[Viewer, Any], Awaitable[Any]]
# Takes a page's values, and gives those of one feature's part of the page, or None if it has nothing to add.
Panel = Callable[[Viewer, dict[str, Any]], Awaitable[dict[str, Any] | None]]

OBJECT_ROUTE = "resources/<kind>/<namespace>/<name>/"


class View(NamedTuple):
    """A page. `below` is a part that stays as it was loaded, and whose form may be posted to the page."""

    answer: Answer
    template: str
    below: "View | None" = None


class Link(NamedTuple):
    """An entry of the main navigation. `icon` is one of those in `templates/parts/icons.html`."""

    label: str
    url: str
    icon: str


@dataclass(frozen=True, kw_only=True)
class Pages:
    """Each mapping is by route. A feature's route takes the place of the core's, so that it can add to the answer."""

    # `GET`, under /api/v1/.
    readings: Mapping[str, Answer] = field(default_factory=dict)
    # `POST`, both under /api/v1/ and for a page's button.
    actions: Mapping[str, Answer] = field(default_factory=dict)
    screens: Mapping[str, View] = field(default_factory=dict)
    # What it adds to the core's pages.
    panels: Mapping[str, Sequence[Panel]] = field(default_factory=dict)
    # Shown unless all of the feature's controllers are off.
    links: Sequence[Link] = ()
    template_filters: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    # What it adds to the read model, and the RBAC that this takes.
    model: Callable[[ReadModel], FeatureModel] | None = None
    grants: Sequence[Grant] = ()


def feature_pages(registry: Registry) -> dict[Feature, Pages]:
    return {each: resolve_name(each.pages) for each in registry.features if each.pages}


def navigation(model: ReadModel) -> list[Link]:
    """The links of the features that are in use. While no manager says which those are, their CRDs tell."""

    def in_use(feature: Feature) -> bool:
        reports = [
            acting.report for each in feature.descriptors if (acting := model.fleet().acting(each.name))
        ]
        kinds = (model.kinds.of(each.kind.KIND) for each in feature.descriptors if not each.is_operator)
        if reports:
            return not all(each.state.off for each in reports)
        return any(model.is_served(each) for each in kinds if each)

    return [
        link for each, pages in feature_pages(model.registry).items() if in_use(each) for link in pages.links
    ]
