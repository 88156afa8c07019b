"""Reads just the objects that an answer needs, and leaves out what the caller may not read."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from dashboard.model.diagnosis.causes import Diagnosis, is_unverified
from dashboard.model.diagnosis.explanations import Cause, unserved_warnings
from dashboard.model.diagnosis.grouping import CauseGroup, Grouping
from dashboard.model.diagnosis.obstacles import Obstacles, Termination
from dashboard.model.diagnosis.outages import (
    WEBHOOK_CONFIGURATION,
    WEBHOOK_KIND,
    Expected,
    needed_workloads,
    outages,
    outages_first,
)
from dashboard.model.objects.entries import Entry
from dashboard.model.objects.kinds import Kinds, ShownKind
from dashboard.model.replicas.fleet import Fleet
from dashboard.model.values import Health, Ref, Refusal, Shown
from reconcilers.kube.client import Client
from reconcilers.kube.core import Lease, Namespace
from reconcilers.kube.errors import Forbidden, NotFound
from reconcilers.kube.objects import Key
from reconcilers.runtime.manager.registry import Registry
from reconcilers.runtime.process.replicas import REPLICA_LABEL, read_replica
from reconcilers.runtime.sdk.control_plane import CONTROL_PLANE_KEY, ControlPlane

_MAX_OBJECTS = 50
_STATES = "the controllers' states"


class Explanation(Shown, frozen=True):
    resource: Ref
    health: Health
    causes: list[Cause]
    # What does not count against its health, such as an advisory condition that is False.
    warnings: list[str]
    # What the caller may not read, and so was left out of the search.
    unseen: list[str]
    # Nothing keeps its status current, so `health` is only the last that is known.
    stale: bool

    @property
    def well(self) -> bool:
        return self.health is Health.READY and not self.stale


class Survey(Shown, frozen=True):
    """Many objects, with the unhealthy ones grouped as on the Overview. An empty `namespace` stands for all."""

    namespace: str
    total: int
    ready: int
    causes: list[CauseGroup]
    unseen: list[str]

    @property
    def well(self) -> bool:
        return not self.causes


async def explain(client: Client, kinds: Kinds, start: Ref, own_namespace: str) -> Explanation:
    found: dict[Ref, Entry] = {}
    unseen, absent, queue = [], set(), [start]
    for ref in queue:
        if (kind := kinds.get(ref.kind)) is None:
            continue
        try:
            document = await client.get(kind.document, ref.key)
        except Forbidden:
            if ref == start:
                raise
            unseen.append(str(ref))
            continue
        if document is None:
            absent.add(ref)
            continue
        found[ref] = Entry(kinds, kind, document)
        queue += [each.ref for each in found[ref].dependencies if each.ref not in queue][
            : _MAX_OBJECTS - len(queue)
        ]
    if start not in found:
        raise Refusal(404, f"{start} does not exist; check the name and -n")
    if labels := found[start].kind.labels:
        named = f"metadata.name={start.name}"
        if not (await client.list(found[start].kind.document, start.namespace, labels=labels, fields=named))[
            0
        ]:
            raise Refusal(
                404, f"no controller looks at {start}; they take only objects with the labels {labels}"
            )
    entry, obstacles = found[start], await _obstacles(client, own_namespace, found.values())
    warnings = [
        f"{each.type}: {each.message}"
        for each in entry.conditions
        if not entry.decides_health(each) and each.status == "False"
    ] + unserved_warnings(entry)
    causes = Diagnosis(found.get, obstacles, absent).causes(entry)
    unseen += [_STATES] if obstacles.fleet is None else []
    return Explanation(start, entry.health, causes, warnings, unseen, is_unverified(entry, obstacles))


async def survey(
    client: Client, registry: Registry, wanted: Sequence[ShownKind], namespace: str, own_namespace: str
) -> Survey:
    """The objects of the `wanted` kinds. Those of other kinds are read too, since a cause may lie there."""
    kinds, found, unseen = Kinds(registry), dict[Ref, Entry](), []
    labels = {each.label for each in wanted}
    for kind in kinds:
        if namespace and not kind.kind.namespaced and kind.label not in labels:
            continue
        try:
            documents, _ = await client.list(
                kind.document, namespace if kind.kind.namespaced else "", labels=kind.labels
            )
        except NotFound:
            continue  # its CRD is not installed
        except Forbidden:
            unseen.append(kind.kind.resource)
            continue
        found.update((entry.ref, entry) for entry in (Entry(kinds, kind, each) for each in documents))
    if all(each.kind.resource in unseen for each in wanted):
        where = f"in the namespace {namespace!r}" if namespace else "in all namespaces"
        raise Refusal(403, f"you may not list {', '.join(each.kind.resource for each in wanted)} {where}")
    obstacles, grouping = await _obstacles(client, own_namespace, found.values()), Grouping()
    asked = [each for each in found.values() if each.ref.kind in labels]
    unhealthy = [each for each in asked if each.health is not Health.READY or is_unverified(each, obstacles)]
    await grouping.update(unhealthy, found.get, obstacles)
    groups = grouping.largest(len(grouping.members))
    if obstacles.fleet is None:
        unseen.append(_STATES)
    else:
        workloads = needed_workloads(registry, obstacles.fleet, {each.kind.kind for each in asked})
        expected = Expected(await _has_webhook(client), workloads)
        groups = outages_first(outages(obstacles.fleet, expected, own_namespace, "", in_detail=True), groups)
    return Survey(namespace, len(asked), sum(each.health is Health.READY for each in asked), groups, unseen)


async def _obstacles(client: Client, own_namespace: str, entries: Iterable[Entry]) -> Obstacles:
    terminating = {}
    for name in {each.ref.namespace for each in entries if each.document.deleting} - {""}:
        with suppress(Forbidden):
            if (namespace := await client.get(Namespace, Key("", name))) and namespace.deleting:
                terminating[name] = Termination(namespace.metadata.deletion_timestamp)
    try:
        leases, _ = await client.list(Lease, own_namespace, labels=REPLICA_LABEL)
        control_plane = await client.get(ControlPlane, CONTROL_PLANE_KEY) or ControlPlane()
    except Forbidden:
        return Obstacles(None, own_namespace, terminating=terminating)
    return Obstacles(
        Fleet(filter(None, map(read_replica, leases))),
        own_namespace,
        control_plane.management_state,
        terminating=terminating,
    )


async def _has_webhook(client: Client) -> bool:
    try:
        return await client.get_version(WEBHOOK_KIND, Key("", WEBHOOK_CONFIGURATION)) is not None
    except Forbidden:
        return False
