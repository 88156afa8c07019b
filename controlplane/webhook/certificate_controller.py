"""Keeps the Secret and both configurations right. Every replica runs it, and guarded writes settle their races."""

import asyncio
import time
from collections.abc import Callable
from contextlib import ExitStack

import structlog

from controlplane.webhook import identity
from controlplane.webhook.certificates import Keyring, Pair, advance, new_keyring, read_keyring, write_keyring
from controlplane.webhook.configurations import CONFIGURATIONS, Configuration, Registration, trusts
from reconcilers.kube.cache import Cache
from reconcilers.kube.client import Client
from reconcilers.kube.core import Namespace, Secret
from reconcilers.kube.errors import ApiError, Conflict, NotFound
from reconcilers.kube.objects import Key, OwnerReference
from reconcilers.runtime.process import clock
from reconcilers.runtime.process.clock import backoff

log = structlog.get_logger()

# With any value, on the Secret, it starts a rotation of the CA. It is removed when that has begun.
ROTATE = "pilothouse.dev/rotate"
_RESYNC_SECONDS = 60
_CALM_SECONDS = 8


class CertificateController:
    """Its watches only wake it. It always reads from the API server, since a stale CA must never be written back."""

    def __init__(
        self, client: Client, cache: Cache, registration: Registration, serve: Callable[[Pair], None]
    ) -> None:
        # Why it is not ready. Once it has been, it stays so: a replica that can answer must not leave the Service.
        self.problem = "has not read its certificate yet"
        self._client = client
        self._cache = cache
        self._registration = registration
        self._serve = serve
        self._secret = Key(registration.settings.namespace, identity.SECRET)
        self._ring: Keyring | None = None
        self._changed = asyncio.Event()

    async def run(self) -> None:
        with ExitStack() as stack:
            watches = [self._cache.watch(shape, name=shape.NAME) for shape in CONFIGURATIONS]
            for watch in (*watches, self._cache.watch(Secret, self._secret.namespace, name=identity.SECRET)):
                stack.enter_context(watch).subscribe(lambda _old, _new: self._changed.set())  # type: ignore[attr-defined]
            streak, last_write = 0, 0.0
            while True:
                self._changed.clear()
                if await self._try_sync():
                    await self._wait()
                    continue
                # Two versions that disagree on the rules, as in an upgrade, must not take turns at full speed.
                streak = streak + 1 if time.monotonic() - last_write < _CALM_SECONDS else 1
                last_write = time.monotonic()
                await asyncio.sleep(backoff(streak, first=0.02, longest=_CALM_SECONDS / 2))

    async def _wait(self) -> None:
        assert self._ring is not None
        seconds = (self._ring.next_step - clock.now()).total_seconds()
        await clock.sleep(min(max(seconds, 0.1), _RESYNC_SECONDS), self._changed)

    async def _try_sync(self) -> bool:
        try:
            settled = await self._sync()
        except Conflict:
            return False
        except ApiError as error:
            log.warning("cannot keep the certificate and the configurations", error=str(error))
            self.problem = self.problem and str(error)
            return False
        if self.problem:
            self.problem = ""
            log.info("ready", admits=[each.kind.KIND.resource for each in self._registration.admissions])
        return settled

    async def _sync(self) -> bool:
        """True if nothing needed a write."""
        # Before the Secret: whoever publishes a newer bundle than ours then makes our write a Conflict.
        stored = [await self._client.get(shape, Key("", shape.NAME)) for shape in CONFIGURATIONS]
        ring, wrote = await self._keep_secret(stored)
        self._adopt(ring)
        for shape, current in zip(CONFIGURATIONS, stored, strict=True):
            wrote |= await self._keep_configuration(shape, current, ring.bundle)
        return not wrote

    def _adopt(self, ring: Keyring) -> None:
        if ring.serving and (self._ring is None or self._ring.serving != ring.serving):
            self._serve(ring.serving)
        self._ring = ring

    async def _keep_secret(self, configurations: list[Configuration | None]) -> tuple[Keyring, bool]:
        secret = await self._client.get(Secret, self._secret)
        stored = read_keyring(secret.data) if secret else None
        if stored is not None:
            self._adopt(stored)  # even if its renewal cannot be written
        asked = secret is not None and ROTATE in secret.metadata.annotations
        names, now = self._registration.names, clock.now()
        # A lost Secret is put back from memory and then rotated: the keys change, and no request fails.
        if known := stored or self._ring:
            published = all(trusts(each, known.bundle) for each in configurations)
            ring = advance(known, names, now, published=published, rotate=asked or stored is None)
        else:
            ring = new_keyring(names, now)
        if ring == stored and not asked:
            return ring, False
        data = write_keyring(ring)
        if secret is None:
            present = {name: value for name, value in data.items() if value}
            await self._client.create(
                Secret, self._secret, {"metadata": {"labels": identity.LABELS}, "data": present}
            )
        else:
            metadata = {"resourceVersion": secret.metadata.resource_version, "annotations": {ROTATE: None}}
            await self._client.patch(Secret, self._secret, {"metadata": metadata, "data": data})
        log.info(
            "certificates stored", ca_expires=clock.timestamp(ring.ca.expires), rotating=bool(ring.next_ca)
        )
        return ring, True

    async def _keep_configuration(
        self, shape: type[Configuration], current: Configuration | None, bundle: bytes
    ) -> bool:
        webhooks = self._registration.webhooks(shape, current, bundle)
        if current is not None and current.webhooks == webhooks and current.metadata.owner_references:
            return False
        owner = await self._owner()
        metadata = {"labels": identity.LABELS, "ownerReferences": [owner]}
        key = Key("", shape.NAME)
        if current is None:
            await self._client.apply(shape, key, {"metadata": metadata, "webhooks": webhooks})
        else:
            # A merge patch replaces the whole list. An apply would leave what others put in it.
            guard = {"resourceVersion": current.metadata.resource_version}
            await self._client.patch(shape, key, {"metadata": metadata | guard, "webhooks": webhooks})
        log.info("configuration written", name=shape.NAME)
        return True

    async def _owner(self) -> OwnerReference:
        """Our namespace. Deleting it then removes the configurations, which would otherwise go on refusing writes."""
        namespace = await self._client.get(Namespace, Key("", self._secret.namespace))
        if namespace is None or namespace.deleting:
            raise NotFound(404, f"the namespace {self._secret.namespace} is gone or being deleted")
        return OwnerReference("v1", "Namespace", namespace.metadata.name, namespace.metadata.uid)
