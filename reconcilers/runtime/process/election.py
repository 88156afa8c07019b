"""A Lease that one replica holds at a time. It trusts only the monotonic clock, so clocks need not agree."""

import time
from collections.abc import Mapping
from contextlib import suppress

from reconcilers.kube.client import Client
from reconcilers.kube.core import Lease, LeaseSpec
from reconcilers.kube.errors import Conflict, NotFound
from reconcilers.kube.objects import Key
from reconcilers.runtime.process import clock


class LeaseLock:
    """Its methods raise ApiError, and Conflict if another replica wrote at the same moment."""

    def __init__(self, client: Client, key: Key, identity: str, seconds: int) -> None:
        self._client = client
        self._key = key
        self._identity = identity
        self._seconds = seconds
        # Our last write, which spares a read before the next.
        self._held: Lease | None = None
        # Another holder's last word, and when we first saw it.
        self._seen: tuple[LeaseSpec, float] | None = None

    async def hold(self, annotations: Mapping[str, str] = {}) -> Lease | None:
        """Takes or renews the Lease, and adds the annotations. None while another replica holds it."""
        held, self._held = self._held, None
        if held is not None:
            with suppress(Conflict, NotFound):
                return await self._take(held, annotations)
        lease = await self._client.get(Lease, self._key)
        # A Lease that was deleted under its holder still binds until it would have run out.
        spec = lease.spec if lease else self._seen[0] if self._seen else LeaseSpec()
        if spec.holder_identity not in ("", self._identity) and not self._has_run_out(spec):
            return None
        return await self._take(lease, annotations)

    async def release(self, annotations: Mapping[str, str] = {}) -> None:
        """Lets a standby take over at once. It changes nothing if the Lease is no longer ours."""
        self._held = None
        lease = await self._client.get(Lease, self._key)
        if lease is not None and lease.spec.holder_identity == self._identity:
            await self._write(lease, annotations, {"holderIdentity": ""})

    async def _take(self, lease: Lease | None, annotations: Mapping[str, str]) -> Lease:
        before, now = lease.spec if lease else LeaseSpec(), clock.micro_timestamp()
        ours = before.holder_identity == self._identity
        spec = {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": self._seconds,
            "acquireTime": before.acquire_time if ours else now,
            "renewTime": now,
            "leaseTransitions": before.lease_transitions + (lease is not None and not ours),
        }
        self._held, self._seen = await self._write(lease, annotations, spec), None
        return self._held

    async def _write(self, lease: Lease | None, annotations: Mapping[str, str], spec: object) -> Lease:
        metadata = {"annotations": annotations}
        if lease is None:
            return await self._client.create(Lease, self._key, {"metadata": metadata, "spec": spec})
        guarded = {**metadata, "resourceVersion": lease.metadata.resource_version}
        return await self._client.patch(Lease, self._key, {"metadata": guarded, "spec": spec})

    def _has_run_out(self, spec: LeaseSpec) -> bool:
        if self._seen is None or self._seen[0] != spec:
            self._seen = (spec, time.monotonic())
        return time.monotonic() - self._seen[1] > spec.lease_duration_seconds
