"""What applying some documents would do in the cloud. It makes the controllers' own assessment, and no change."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from reconcilers.alloydb import names
from reconcilers.alloydb.adapters import ADAPTERS
from reconcilers.alloydb.admin.client import AlloyDB, CloudError, Mutation
from reconcilers.alloydb.admin.diff import show
from reconcilers.alloydb.admin.order import Unreachable, listed
from reconcilers.alloydb.admission import errors_of
from reconcilers.alloydb.annotations import is_abandoned, is_paused, is_protected
from reconcilers.alloydb.cli.preview import Preview
from reconcilers.alloydb.engine.assessment import Assessment, assess, next_mutation, resolve
from reconcilers.alloydb.policy import SECTION, Policy
from reconcilers.alloydb.records import held_name, pinned_name
from reconcilers.alloydb.references import Resolver
from reconcilers.alloydb.types import GROUP, AlloyDBCluster, Document, InCluster, Resource
from reconcilers.api import (
    CONTROL_PLANE_KEY,
    PAUSED,
    REPLICA_LABEL,
    ApiError,
    Client,
    ConfigurationError,
    ControlPlane,
    Lease,
    Secret,
    Settings,
    Stalled,
    read_replica,
)

ACTIONS = ("create", "restore", "adopt", "update", "promote", "unchanged", "refuse", "unknown", "skip")
_SHAPES: dict[str, type[Resource]] = {shape.KIND.name: shape for shape in ADAPTERS}
_AT_ONCE = 8


@dataclass(frozen=True)
class Step:
    subject: str
    action: str
    resource: str = ""
    lines: tuple[str, ...] = ()


@dataclass(frozen=True)
class Plan:
    steps: list[Step]
    caveats: list[str]

    @property
    def sound(self) -> bool:
        return not any(step.action in ("refuse", "unknown") for step in self.steps)

    def lines(self) -> Iterator[str]:
        for step in self.steps:
            yield f"{step.subject}: {step.action} {step.resource}".rstrip()
            yield from (f"  {line}" for line in step.lines)
        yield from (f"Note: {caveat}." for caveat in self.caveats)
        actions = [step.action for step in self.steps]
        counts = ", ".join(f"{actions.count(action)} {action}" for action in ACTIONS if action in actions)
        yield f"Plan: {counts or 'no AlloyDB objects'}. Nothing was changed."


async def make_plan(
    client: Client, cloud: AlloyDB, settings: Settings, documents: Sequence[Document], namespace: str
) -> Plan:
    preview = Preview(client)
    resolver = Resolver(
        preview, await _policy(preview), await _own_project(client, settings, preview), ADAPTERS
    )
    entries = [await _enter(preview, document, namespace) for document in documents]
    seen, limit = set(), asyncio.Semaphore(_AT_ONCE)

    async def step(entry: Step | tuple[Resource, Resource | None]) -> Step:
        if isinstance(entry, Step):
            return entry
        subject = f"{entry[0].KIND.name} {entry[0].key}"
        if subject in seen:
            return Step(subject, "refuse", lines=("! it is given twice, and the last would win; keep one",))
        seen.add(subject)
        async with limit:
            return await _step(preview, resolver, cloud, subject, *entry)

    steps = await asyncio.gather(*(step(entry) for entry in entries if entry))
    return Plan(steps, list(preview.caveats))


async def _policy(preview: Preview) -> Policy | None:
    try:
        policy, errors = SECTION.read(await preview.get(ControlPlane, CONTROL_PLANE_KEY))
    except Stalled:
        preview.caveats["you may not read the ControlPlane, so its defaults are assumed"] = None
        return None
    if errors:
        raise ConfigurationError(
            f"the controllers make no call until the ControlPlane is mended: {errors[0]}"
        )
    return policy


async def _own_project(client: Client, settings: Settings, preview: Preview) -> str:
    with suppress(ApiError):
        leases, _ = await client.list(Lease, settings.namespace, labels=f"{REPLICA_LABEL}=manager")
        for replica in map(read_replica, leases):
            if replica and not replica.stale:
                return replica.report.project
    if not (project := settings.environ.get("GOOGLE_CLOUD_PROJECT", "").strip()):
        preview.caveats["no manager can be seen; set GOOGLE_CLOUD_PROJECT to its project"] = None
    return project


async def _enter(
    preview: Preview, document: Document, namespace: str
) -> Step | tuple[Resource, Resource | None] | None:
    version, kind, metadata = document["apiVersion"], document["kind"], document.get("metadata")
    if (version, kind) == ("v1", "Secret"):
        secret, _ = await preview.apply(Secret, document, namespace)
        faults = tuple(f"! {fault}" for fault in secret.faults)
        return Step(f"Secret {secret.key}", "refuse", lines=faults) if faults else None
    if kind in _SHAPES and version == AlloyDBCluster.KIND.api_version:
        return await preview.apply(_SHAPES[kind], document, namespace)
    subject = f"{kind} {metadata.get('name', '') if isinstance(metadata, dict) else ''}".rstrip()
    meant = next((name for name in _SHAPES if name.lower() == kind.strip().lower()), None)
    if meant or version.lower().startswith(GROUP):
        served = f"{meant or ', '.join(_SHAPES)} in {AlloyDBCluster.KIND.api_version}"
        return Step(subject, "refuse", lines=(f"! {kind} in {version} is not served; write {served}",))
    return Step(subject, "skip", "(not an AlloyDB kind)")


async def _step(
    preview: Preview, resolver: Resolver, cloud: AlloyDB, subject: str, obj: Resource, old: Resource | None
) -> Step:
    adapter = ADAPTERS[type(obj)]
    if errors := obj.faults or errors_of(adapter, obj, old):
        return Step(subject, "refuse", lines=tuple(f"! {error}" for error in errors))
    if obj.deleting:
        return Step(subject, "refuse", lines=("! the object is being deleted; apply it once it is gone",))
    try:
        desired = await resolve(adapter, resolver, obj)
        found = await assess(adapter, resolver, cloud, obj, desired)
        if refusals := [found.loss] if found.loss else found.conflicts:
            return Step(subject, "refuse", desired.name, tuple(f"! {each}" for each in refusals))
        mutation = await next_mutation(adapter, resolver, obj, found)
        notes = await _notes(resolver, cloud, obj, found, mutation) if mutation else []
    except Stalled as stalled:
        return Step(
            subject, "unknown" if stalled.reason == "Forbidden" else "refuse", lines=(f"! {stalled}",)
        )
    except CloudError as error:
        return Step(subject, "unknown", lines=(f"! AlloyDB did not answer: {error}",))
    except Unreachable as unreachable:
        if pinned_name(obj):
            return Step(subject, "unknown", desired.name, (f"! {unreachable}",))
        return Step(
            subject, "create", desired.name, (f"not at once: {unreachable}", "adopted if it exists by then")
        )
    notes += (f"not sent again, as AlloyDB did not take it: {row.field.path}" for row in found.given_up)
    notes += await _abandon_warnings(preview, obj, desired.name)
    changed = [(adapter.path_of(obj, row.field), row) for row in found.rows if row.differs]
    if found.actual is None:
        action, lines = "create", [f"+ {path}: {show(row.desired)}" for path, row in changed]
    else:
        action = "adopt" if not pinned_name(obj) else "update" if mutation else "unchanged"
        lines = [f"~ {path}: {show(row.actual)} -> {show(row.desired)}" for path, row in changed]
    if mutation and mutation.verb in ("restore", "promote"):
        action = mutation.verb
    return Step(subject, action, desired.name, (*lines, *notes))


async def _notes(
    resolver: Resolver, cloud: AlloyDB, obj: Resource, found: Assessment, mutation: Mutation
) -> list[str]:
    adapter = ADAPTERS[type(obj)]
    notes = [f"update mask: {', '.join(mutation.mask)}"] if mutation.mask else []
    notes += (f"warning: {each}" for each in adapter.cautions(mutation))
    if found.actual is None and pinned_name(obj) and mutation.verb != "restore":
        notes.append("the resource existed and is gone; it is made again, without what it held")
    blocked = await adapter.obstacle(resolver, cloud, obj, mutation)
    if is_paused(obj) or obj.metadata.annotations.get(PAUSED) == "true":
        notes.append("held back while the object is paused")
    elif blocked:
        notes.append(f"not at once: {blocked.message}")
    return notes


async def _abandon_warnings(preview: Preview, obj: Resource, name: str) -> list[str]:
    if not is_abandoned(obj) or is_protected(obj):
        return []

    def lies_in_it(member: InCluster) -> bool:
        ref = member.spec.cluster_ref
        by_spec = ref is not None and (ref.external == name or ref.key(member) == obj.key)
        return by_spec or names.cluster_of(held_name(member)) == name

    exposed = [
        each.metadata.name
        for shape in ADAPTERS[type(obj)].contains
        for each in await preview.all(shape)
        if lies_in_it(each) and not is_abandoned(each) and not is_protected(each)
    ]
    warning = "warning: abandon keeps only the cluster; deleting the namespace still deletes these instances and users"
    return [f"{warning}: {listed(exposed)}"] if exposed else []
