"""Feature gates, and a preview of what other flags would run."""

import shlex
from collections.abc import Mapping
from typing import Annotated, Literal

from msgspec import Meta

from dashboard.answers.paging import Page, Paged, Query, page_by_name
from dashboard.model.access import Viewer
from dashboard.model.values import Refusal, Shown
from reconcilers.runtime.manager.selection import select
from reconcilers.runtime.process.reports import State
from reconcilers.runtime.sdk.gates import FlagError, Stage

_DEFAULTS = {"controllers": "*", "feature-gates": "", "cloud-provider": "gcp"}


class FeatureGate(Shown, frozen=True):
    """`enabled` is what the leader reports, and null while no manager reports. `replicas` has each manager's value."""

    name: str
    summary: str
    stage: Stage
    default: bool
    enabled: bool | None
    replicas: dict[str, bool]
    controllers: list[str]


class Flags(Query, frozen=True):
    """A flag that is not given keeps the value that the leading manager runs with."""

    controllers: Annotated[
        str, Meta(max_length=4000, description="As for --controllers. Default: as it runs.")
    ] = ""
    feature_gates: Annotated[
        str, Meta(max_length=4000, description="As for --feature-gates. Default: as it runs.")
    ] = ""
    cloud_provider: Annotated[
        Literal["gcp", "none"] | None, Meta(description="As for --cloud-provider. Default: as it runs.")
    ] = None
    exact: Annotated[
        bool, Meta(description="Give a missing flag its own default, not the running value.")
    ] = False


class ControllerPreview(Shown, frozen=True):
    name: str
    state: State
    reason: str
    # Whether these flags would start or stop the controller, compared with what runs now.
    changes: bool


class Preview(Shown, frozen=True):
    flags: str
    # What the leading manager runs with. Null while none reports its flags.
    running: str | None
    controllers: list[ControllerPreview]


async def list_gates(viewer: Viewer, query: Paged) -> Page[FeatureGate]:
    """List the feature gates, and whether each is on."""
    await viewer.require_control_plane()
    registry = viewer.model.registry
    managers = sorted(viewer.model.fleet().managers, key=lambda each: not each.report.leader)
    rows = []
    for gate in registry.gates:
        replicas = {
            each.identity: each.report.gates[gate.name] for each in managers if gate.name in each.report.gates
        }
        guarded = [each.name for each in registry.descriptors if gate in each.gates]
        enabled = next(iter(replicas.values()), None)
        rows.append(
            FeatureGate(gate.name, gate.summary, gate.stage, gate.default, enabled, replicas, guarded)
        )
    return page_by_name(query, rows, lambda each: each.name)


async def preview_flags(viewer: Viewer, flags: Flags) -> Preview:
    """Show which controllers given flags would run. It changes nothing."""
    await viewer.require_control_plane()
    values = flag_values(viewer, flags)
    try:
        selection = select(viewer.model.registry, *values.values())
    except FlagError as error:
        raise Refusal(400, str(error)) from None
    outcomes = []
    for name, (state, reason) in sorted(selection.decisions.items()):
        acting = viewer.model.fleet().acting(name)
        outcomes.append(
            ControllerPreview(
                name, state, reason, acting is not None and acting.report.state.off != state.off
            )
        )
    running = _running_flags(viewer)
    return Preview(command_line(values), command_line(running) if running else None, outcomes)


def flag_values(viewer: Viewer, flags: Flags) -> dict[str, str]:
    start = _DEFAULTS if flags.exact else {**_DEFAULTS, **_running_flags(viewer)}
    given = (flags.controllers, flags.feature_gates, flags.cloud_provider)
    return {name: value or start[name] for name, value in zip(_DEFAULTS, given, strict=True)}


def command_line(values: Mapping[str, str]) -> str:
    words = {name: "".join(value.split()) for name, value in values.items()}
    return " ".join(f"--{name}={shlex.quote(value)}" for name, value in words.items() if value)


def _running_flags(viewer: Viewer) -> dict[str, str]:
    managers = sorted(viewer.model.fleet().managers, key=lambda each: not each.report.leader)
    return managers[0].report.flags if managers else {}
