"""What the webhook admits, from the registry, and its certificate's expiry, from its replicas' reports."""

from dashboard.answers.paging import Query
from dashboard.model.access import Viewer
from dashboard.model.values import Health, Shown
from reconcilers.runtime.manager.admitted import admitted, rule
from reconcilers.runtime.manager.registry import Registry
from reconcilers.runtime.process import clock
from reconcilers.runtime.sdk.admission import Admission
from reconcilers.runtime.sdk.control_plane import ControlPlane

# A certificate is renewed with 10 days left, so one with fewer has missed its renewal.
_OVERDUE_SECONDS = 7 * 24 * 3600


class AdmittedType(Shown, frozen=True):
    """`match` is CEL: where it is false, the API server does not call the webhook."""

    kind: str
    api_version: str
    resource: str
    scope: str
    operations: list[str]
    defaults: bool
    match: str
    # Whether a live webhook replica admits it now. Its flags can leave a type out.
    served: bool
    # The ControlPlane's sections of settings, each with what it is for.
    sections: dict[str, str]


class Certificate(Shown, frozen=True):
    replica: str
    stale: bool
    expires: str
    health: Health


class Webhook(Shown, frozen=True):
    types: list[AdmittedType]
    certificates: list[Certificate]
    # The webhook is registered and no replica answers, so the API server refuses to create or change these types.
    refusing_writes: bool


async def get_admission(viewer: Viewer, query: Query) -> Webhook:
    """Show the admitted types with their rules, and when each webhook replica's certificate expires."""
    await viewer.require_control_plane()
    fleet = viewer.model.fleet()
    certificates = [
        Certificate(each.identity, each.identity in fleet.stale, expires, _health(expires))
        for each in fleet.replicas
        if each.report.role == "webhook"
        for expires in [each.report.certificate_expires]
    ]
    served = {resource for each in fleet.live("webhook") for resource in each.report.extra.get("admits", ())}
    refusing = viewer.model.expects_webhook() and not fleet.live("webhook")
    return Webhook(_types(viewer.model.registry, served), certificates, refusing)


def _types(registry: Registry, served: set[str]) -> list[AdmittedType]:
    rows = []
    for admission in admitted(registry):
        kind = admission.kind.KIND
        sections = registry.sections if kind == ControlPlane.KIND else ()
        rows.append(
            AdmittedType(
                kind.name,
                kind.api_version,
                kind.plural,
                rule(kind)["scope"],
                rule(kind)["operations"],
                admission.default is not vars(Admission)["default"],
                admission.match,
                kind.resource in served,
                {f"spec.{each.name}": each.summary for each in sections},
            )
        )
    return rows


def _health(expires: str) -> Health:
    left = -clock.seconds_since(expires)
    if not expires or 0 < left < _OVERDUE_SECONDS:
        return Health.PROGRESSING
    return Health.READY if left > 0 else Health.FAILING
