"""The watch of all EventPolicies. It holds only so much for one namespace, as a tenant can write any number."""

import asyncio
from collections import Counter

import msgspec
from msgspec.structs import replace

from dataplane.limits import tuning
from reconcilers.eventing.policies.rules import MAX_NAMESPACE_BYTES, TOO_MANY, size_of
from reconcilers.eventing.policies.types import EventPolicy
from reconcilers.kube.client import Client
from reconcilers.kube.informer import Informer
from reconcilers.kube.objects import ObjectMeta


class HeldPolicy(EventPolicy, frozen=True):
    """Of one that is left out, only the name and size are held. Its version is negative, so any reading replaces it."""

    size: int = msgspec.field(default=0, name="-size")


class Policies:
    def __init__(self, client: Client, numbers: tuning.Identity) -> None:
        self.watch = Informer(
            client,
            HeldPolicy,
            reduce=self._reduce,
            watch_seconds=numbers.watch_range,
            page_size=numbers.page_size,
        )
        self.watch.subscribe(self._count)
        self._numbers = numbers
        # All by namespace. A list is read to its end before any of it is stored, and `_arriving` is what it adds.
        self._bytes = Counter[str]()
        self._arriving = Counter[str]()
        self._left_out = Counter[str]()

    def problem(self, namespace: str) -> str:
        """Why it is not known who may send to the namespace's inlets, or nothing."""
        if self._bytes.get(namespace, 0) > MAX_NAMESPACE_BYTES:
            return TOO_MANY
        return "this replica has yet to read its EventPolicies again" if namespace in self._left_out else ""

    async def read_what_fits_again(self) -> None:
        while True:
            await asyncio.sleep(self._numbers.reread_seconds)
            if any(self._bytes[each] <= MAX_NAMESPACE_BYTES for each in self._left_out):
                await self.watch.refresh()

    def _reduce(self, policy: HeldPolicy) -> HeldPolicy:
        old, size, held = policy.metadata, size_of(policy), self.watch.get(policy.key)
        kept = ObjectMeta(name=old.name, namespace=old.namespace, uid=old.uid, generation=old.generation)
        self._arriving[old.namespace] += size - (held.size if held else 0)
        if self._bytes[old.namespace] + self._arriving[old.namespace] > MAX_NAMESPACE_BYTES:
            return HeldPolicy(metadata=replace(kept, resource_version=f"-{old.resource_version}"), size=size)
        kept = replace(kept, resource_version=old.resource_version)
        return replace(policy, metadata=kept, status=replace(policy.status, conditions=()), size=size)

    def _count(self, old: HeldPolicy | None, new: HeldPolicy | None) -> None:
        self._arriving.clear()
        for policy, sign in ((old, -1), (new, 1)):
            if policy:
                namespace = policy.metadata.namespace
                self._bytes[namespace] += sign * policy.size
                self._left_out[namespace] += sign * (policy.version < 0)
                for counts in (self._bytes, self._left_out):
                    if not counts[namespace]:
                        del counts[namespace]
