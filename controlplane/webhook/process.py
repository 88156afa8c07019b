"""One webhook process: the server, the controller of its certificate, and its report."""

import asyncio
import gc
from contextlib import AsyncExitStack

import structlog
from yarl import URL

from controlplane.webhook.admitter import Admitter, Lookups
from controlplane.webhook.certificate_controller import CertificateController
from controlplane.webhook.certificates import Pair
from controlplane.webhook.configurations import Registration
from controlplane.webhook.server import Server
from reconcilers.kube.cache import Cache
from reconcilers.kube.client import Client
from reconcilers.runtime.manager.admitted import admitted
from reconcilers.runtime.manager.selection import Selection
from reconcilers.runtime.process import clock
from reconcilers.runtime.process.replicas import Heartbeat
from reconcilers.runtime.process.reports import ReplicaReport
from reconcilers.runtime.process.serving import running
from reconcilers.runtime.sdk.settings import Settings

log = structlog.get_logger()


class WebhookProcess:
    def __init__(self, client: Client, selection: Selection, settings: Settings, url: URL | None) -> None:
        self._client = client
        self._registry = selection.registry
        self._settings = settings
        known = frozenset(each.kind.KIND.resource for each in admitted(self._registry))
        self._registration = Registration(
            admitted(self._registry, selection.enabled),
            settings,
            url,
            known if self._registry.broken else None,
        )
        self._heartbeat = Heartbeat(client, settings.namespace, self._report)
        self._address = ""
        self._expires = ""

    async def run(self, address: tuple[str, int], stop: asyncio.Event) -> None:
        def present(pair: Pair) -> None:
            server.present(pair)
            self._expires = clock.timestamp(pair.expires)
            self._heartbeat.publish_soon()
            log.info("certificate loaded", expires=self._expires)

        async with AsyncExitStack() as stack:
            cache = await stack.enter_async_context(Cache(self._client))
            looked_up = {shape for each in self._registration.admissions for shape in each.reads}
            lookups = Lookups(
                self._client, {shape: stack.enter_context(cache.watch(shape)) for shape in looked_up}
            )
            certificates = CertificateController(self._client, cache, self._registration, present)
            # It answers for every type, since a replica with other flags may have written the rules.
            server = Server(
                Admitter(admitted(self._registry), self._settings, lookups),
                lambda: certificates.problem,
            )
            self._address = await stack.enter_async_context(server.listen(*address))
            log.info("listening", address=self._address)
            gc.freeze()  # a full collection over all that was imported would hold up a review
            async with running(certificates.run(), self._heartbeat.run()):
                await stop.wait()

    def _report(self) -> ReplicaReport:
        admits = [each.kind.KIND.resource for each in self._registration.admissions]
        return ReplicaReport(
            "webhook", self._address, certificate_expires=self._expires, extra={"admits": admits}
        )
