"""The running processes, as their Leases report them."""

from typing import Annotated

from msgspec import Meta

from dashboard.answers.gates import command_line
from dashboard.answers.paging import Page, Paged, page_by_name
from dashboard.model.access import Viewer
from dashboard.model.values import Shown
from reconcilers.runtime.process.reports import State


class ReplicaQuery(Paged, frozen=True):
    role: Annotated[str, Meta(max_length=63, description="Only this role, such as manager or webhook.")] = ""


class ReplicaRow(Shown, frozen=True):
    """A replica is stale once its report is 20 seconds old."""

    name: str
    role: str
    address: str
    leader: bool
    stale: bool
    started: str
    renewed: str
    controllers: dict[str, State]
    gates: dict[str, bool]
    serving: list[str]
    config_version: str
    certificate_expires: str
    # A manager's --controllers, --feature-gates and --cloud-provider.
    flags: str


async def list_replicas(viewer: Viewer, query: ReplicaQuery) -> Page[ReplicaRow]:
    """List the manager, data-plane and webhook replicas."""
    await viewer.require_control_plane()
    fleet = viewer.model.fleet()
    rows = (
        ReplicaRow(
            each.identity,
            each.report.role,
            each.report.address,
            each.report.leader,
            each.identity in fleet.stale,
            each.started,
            each.renewed,
            {report.name: report.state for report in each.report.controllers},
            each.report.gates,
            list(each.report.serving),
            each.report.config_version,
            each.report.certificate_expires,
            command_line(each.report.flags),
        )
        for each in fleet.replicas
        if query.role in ("", each.report.role)
    )
    return page_by_name(query, rows, lambda each: f"{each.role}/{each.name}")
