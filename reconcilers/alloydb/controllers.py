"""One controller for each adapter. They share `reconcile` and `finalize`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from reconcilers.alloydb import backup_health
from reconcilers.alloydb.adapters import ADAPTERS
from reconcilers.alloydb.adapters.adapter import Adapter
from reconcilers.alloydb.admission import admission_of
from reconcilers.alloydb.annotations import ACTUATION_MODE
from reconcilers.alloydb.engine.deletion import finalize
from reconcilers.alloydb.engine.reconciliation import reconcile
from reconcilers.alloydb.engine.session import cloud
from reconcilers.alloydb.next_steps import NEXT_STEPS
from reconcilers.alloydb.policy import SECTION
from reconcilers.alloydb.records import DELETION_DEFENDER, held_name
from reconcilers.alloydb.stand_down import FINALIZER, StatefulSet, stand_down
from reconcilers.alloydb.types import AlloyDBCluster, Project, R, Resource
from reconcilers.api import (
    CloudResource,
    CustomResourceDefinition,
    Descriptor,
    Gate,
    Namespace,
    Read,
    Stage,
    Watch,
)
from reconcilers.cloud.endpoints import ALLOYDB_SETTINGS

GATE = Gate(
    "AlloyDB",
    Stage.BETA,
    "Manage AlloyDB clusters, instances, users and backups from Config Connector's resources.",
)

_READING = ("alloydb.clusters.get", "alloydb.instances.list", "alloydb.operations.get")


def _cloud_resources(obj: Resource) -> Iterator[CloudResource]:
    if name := held_name(obj):
        yield CloudResource("AlloyDB", obj.KIND.name.removeprefix("AlloyDB"), name)


def _controller(adapter: Adapter[R]) -> Descriptor[R]:
    noun, kind = adapter.noun, adapter.shape.KIND
    own = (f"alloydb.{noun}s.{verb}" for verb in ("get", "create", "update", "delete"))
    return Descriptor(
        name=f"alloydb-{noun}-controller",
        summary=f"Creates, adopts, updates and deletes the AlloyDB {noun} of each {kind.name}.",
        kind=adapter.shape,
        reconcile=reconcile,
        gates=(GATE,),
        cloud_provider=True,
        stand_down=stand_down,
        finalize=finalize,
        finalizer=FINALIZER,
        inherited_finalizers=(DELETION_DEFENDER,),
        conditions=("Ready",),
        condition_name=f"{kind.name}Controller",
        reads=(
            *adapter.reads,
            Read(Project, Watch.ON_DEMAND),
            Read(StatefulSet, Watch.ON_DEMAND),
            Read(Namespace, uncached=True),
            Read(CustomResourceDefinition, Watch.BY_NAME, names=(kind.resource,), uncached=True),
        ),
        shared=(cloud,),
        settings=ALLOYDB_SETTINGS,
        sections=(SECTION,),
        admission=admission_of(adapter),
        cloud_permissions=tuple(sorted({*_READING, *own, *adapter.cloud_permissions})),
        refers_to=lambda obj: dict.fromkeys(adapter.refers_to(obj)),
        cloud_resources=_cloud_resources,
        next_steps=NEXT_STEPS,
        progress_reasons=("Updating", "Deleting", "DependencyNotReady", "ConnectionSecretPending"),
        dependency_reason="DependencyNotReady",
        sensitive=tuple(f"{field.path}.value" for field in adapter.fields if field.secret),
        pause=(ACTUATION_MODE, "Paused"),
    )


def _with_backup_health(descriptor: Descriptor[Any]) -> Descriptor[Any]:
    return replace(
        descriptor,
        reconcile=backup_health.reconcile,
        advisory_conditions=(backup_health.RESTORABLE,),
        health_conditions=(backup_health.RESTORABLE,),
        shared=(cloud, backup_health.monitor),
        next_steps=NEXT_STEPS | backup_health.NEXT_STEPS,
    )


CONTROLLERS = tuple(
    _with_backup_health(each) if each.kind is AlloyDBCluster else each
    for each in map(_controller, ADAPTERS.values())
)
