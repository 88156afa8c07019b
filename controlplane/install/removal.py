"""Takes an install away. It deletes no object of a user's, and calls no cloud."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from controlplane.install.installation import INSTALLED, MANAGER, OURS, POD
from controlplane.install.survey import list_all, live_replicas, rival_of
from controlplane.webhook.configurations import CONFIGURATIONS
from reconcilers.kube.client import Client
from reconcilers.kube.core import Deployment
from reconcilers.kube.errors import ConfigurationError, Conflict, NotFound
from reconcilers.kube.objects import Key, Kind, ManagedMeta, Object, as_kind
from reconcilers.runtime.manager.registry import Registry
from reconcilers.runtime.sdk.descriptor import Descriptor

_BATCH = 32


class _Held(Object, frozen=True):
    metadata: ManagedMeta = ManagedMeta()


class Removal:
    """Each step can be repeated, so a run that was cut short is finished by the next."""

    def __init__(self, client: Client, namespace: str, say: Callable[[str], None], *, dry_run: bool) -> None:
        self._client = client
        self._namespace = namespace
        self._say = say
        self._dry_run = dry_run

    async def run(self, registry: Registry, timeout: float, *, release_only: bool = False) -> None:
        """With `release_only`, whoever installed the workloads and roles also removes them."""
        await self._check_namespace()
        for cause in registry.broken.values():
            self._say(f"the finalizers of one plug-in stay on their objects: {cause}")
        # First, or the manager would put finalizers back, and the webhook its configurations.
        if not release_only:
            await self._delete_all(Deployment.KIND)
        if not self._dry_run:
            await self._wait_until_stopped(timeout)
        for shape in CONFIGURATIONS:
            if await self._client.get(shape, Key("", shape.NAME)):
                await self._delete(shape.KIND, Key("", shape.NAME))
        for descriptor in registry.descriptors:
            if not descriptor.is_operator and (descriptor.finalizer or descriptor.writes):
                await self._release_all(descriptor)
        for kind in INSTALLED:
            if kind != Deployment.KIND and not release_only:
                await self._delete_all(kind)

    async def _check_namespace(self) -> None:
        """Much of what goes is cluster-wide, so a wrong namespace would take it from a running install."""
        managers = await list_all(self._client, Deployment, labels=OURS, fields=f"metadata.name={MANAGER}")
        for other in sorted({each.metadata.namespace for each in managers} - {self._namespace}):
            raise ConfigurationError(f"Pilothouse is installed in {other}: give --namespace={other}")

    async def _wait_until_stopped(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        pod = as_kind(Object, POD)
        while True:
            pods = await list_all(self._client, pod, self._namespace, labels=OURS)
            replicas = await live_replicas(self._client, self._namespace)
            running = [f"Pod {each.metadata.name}" for each in pods]
            running += [f"{each.report.role} {each.identity}" for each in replicas]
            if not running:
                return
            if time.monotonic() >= deadline:
                raise ConfigurationError(
                    f"still running after {timeout:g} s: {', '.join(running)}; stop them, then run this again"
                )
            await asyncio.sleep(0.5)

    async def _release_all(self, descriptor: Descriptor[Any]) -> None:
        shape = as_kind(_Held, descriptor.kind.KIND)
        finalizers = descriptor.finalizers
        rival = await rival_of(self._client, descriptor)

        def is_ours(obj: _Held) -> bool:
            """Our finalizers have the names of those of the controllers that ours replace."""
            if rival and obj.metadata.namespace not in rival.except_namespaces:
                return False
            managers = (each.manager for each in obj.metadata.managed_fields)
            return descriptor.claim is None or descriptor.field_manager in managers

        objects = await list_all(self._client, shape)
        held = [each for each in objects if finalizers.intersection(each.metadata.finalizers)]
        ours = [each for each in held if is_ours(each)]
        if not self._dry_run:
            for start in range(0, len(ours), _BATCH):
                await asyncio.gather(
                    *(self._release(each, finalizers) for each in ours[start : start + _BATCH])
                )
        resource = shape.KIND.resource
        if ours:
            self._say(f"{'would release' if self._dry_run else 'released'} {len(ours)} {resource}")
        for each in ours:
            if each.deleting:
                self._say(f"  {each.key} was being deleted: check whether its cloud resources remain")
        if len(held) > len(ours):
            self._say(f"left {len(held) - len(ours)} {resource} to the other controller that holds them")

    async def _release(self, obj: _Held, finalizers: set[str]) -> None:
        current: _Held | None = obj
        while current is not None:
            kept = [each for each in current.metadata.finalizers if each not in finalizers]
            metadata = {"finalizers": kept, "resourceVersion": current.metadata.resource_version}
            try:
                await self._client.patch(type(obj), obj.key, {"metadata": metadata})
                return
            except (Conflict, NotFound):
                current = await self._client.get(type(obj), obj.key)

    async def _delete_all(self, kind: Kind) -> None:
        for each in await list_all(self._client, as_kind(Object, kind), self._namespace, labels=OURS):
            await self._delete(kind, each.key)

    async def _delete(self, kind: Kind, key: Key) -> None:
        if not self._dry_run:
            await self._client.delete(kind, key)
        self._say(f"{'would remove' if self._dry_run else 'removed'} {kind.name} {key}")
