"""One data-plane process: builds the parts that its roles need, runs them, and drains them."""

import asyncio
from collections.abc import Coroutine
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from typing import Any

import structlog
from prometheus_client import CollectorRegistry, ProcessCollector

from dataplane.deadletters.api import DeadLetterRoutes
from dataplane.deadletters.poison import HANDLING, SetAside
from dataplane.delivery.dispatcher import Courier
from dataplane.delivery.loops import ReplyBudget
from dataplane.delivery.parts import Parts
from dataplane.delivery.transport import Forwarder
from dataplane.delivery.webhook import Sender
from dataplane.fanout import Fanout
from dataplane.ingress import Ingress
from dataplane.limits.budget import Budget
from dataplane.limits.scheduler import Scheduler
from dataplane.pubsub.client import PubSubQueues
from dataplane.retry.peers import ROLE, Peers
from dataplane.retry.streams import Retrier
from dataplane.routing.filters import Filters
from dataplane.routing.freshness import Freshness
from dataplane.routing.routes import Route, Routes
from dataplane.sources.pullers import Pullers
from dataplane.sources.ticker import Ticker, tick_lease
from dataplane.telemetry.event_log import EventLog
from dataplane.telemetry.metrics import Metrics
from dataplane.telemetry.reports import Reporter
from dataplane.telemetry.tracing import Tracer
from reconcilers.cloud.pubsub import PubSub
from reconcilers.eventing.data_plane_settings import (
    ALLOW_LOOPBACK,
    BUFFER,
    DRAIN_SECONDS,
    RAW_FILTERS,
    REPLY_BUDGET,
    REQUIRE_TOKEN,
)
from reconcilers.eventing.reports import dead_letters
from reconcilers.eventing.reports.observations import OUTCOMES
from reconcilers.eventing.reports.traffic import TRAFFIC
from reconcilers.eventing.sources.types import RUNS_SOURCES
from reconcilers.eventing.targets.model import TargetsConfig
from reconcilers.eventing.targets.reader import TargetsReader
from reconcilers.kube.cache import Cache
from reconcilers.kube.client import Client
from reconcilers.kube.reviews import Reviewer
from reconcilers.runtime.process.fairness import CpuThrottle
from reconcilers.runtime.process.http.server import Request, Response, Server, json_response, text_response
from reconcilers.runtime.process.replicas import Heartbeat
from reconcilers.runtime.process.reports import ReplicaReport
from reconcilers.runtime.process.serving import Probes
from reconcilers.runtime.sdk.settings import Settings

log = structlog.get_logger()

ROLES = ("ingress", "fanout", "retry")
Address = tuple[str, int]

_REPORT_SECONDS = 2
# After the drain, for parking what was interrupted and for the last acks.
_LAST_SECONDS = 8


class DataPlane:
    def __init__(
        self,
        client: Client,
        cache: Cache,
        pubsub: PubSub,
        settings: Settings,
        roles: tuple[str, ...],
        tracer: Tracer | None,
    ) -> None:
        self._settings = settings
        self._roles = roles
        self._address = ""
        # Services run until the end. The work on messages ends by itself, once it is stopped and has drained.
        self._services = asyncio.TaskGroup()
        self._work = asyncio.TaskGroup()
        self._running: list[asyncio.Task[None]] = []

        self._routes = routes = Routes()
        self._reader = TargetsReader(client, cache, settings.namespace, self._take_config)
        self._reporter = Reporter(routes)
        self._heartbeat = Heartbeat(client, settings.namespace, self._report, seconds=_REPORT_SECONDS)
        self._peers = Peers(client, settings.namespace, self._heartbeat.identity, routes)

        self._memory = memory = {part: Budget(settings[BUFFER] // 4) for part in (*ROLES, "replies")}
        self._queues = PubSubQueues(pubsub, self._services)
        self._parts = parts = self._build_parts(tracer)
        reviewer = Reviewer(client) if settings[REQUIRE_TOKEN] else None
        self._ingress = Ingress(routes, parts, memory["ingress"], reviewer, tracer)
        self._fanout = Fanout(routes, parts, memory["fanout"])
        self._retrier = Retrier(routes, parts, memory["retry"])
        self._pullers = Pullers(routes, parts, memory["fanout"])
        self._ticker = Ticker(routes, parts, tick_lease(client, settings.namespace, self._heartbeat.identity))
        self._dead_letters = DeadLetterRoutes(routes, self._queues, self._wake)
        unready = "it is draining, or has not read the targets-config yet"
        self._probes = Probes(
            self._metrics_registry(), ready={"serving": lambda: "" if self._serving else unready}
        )

    def _build_parts(self, tracer: Tracer | None) -> Parts:
        settings, queues, event_log, time_share = self._settings, self._queues, EventLog(), CpuThrottle()
        sender = Sender(settings[ALLOW_LOOPBACK], self._memory["replies"])
        forwarder = Forwarder(self._routes, sender, queues, ReplyBudget(settings[REPLY_BUDGET]), tracer)
        return Parts(
            queues=queues,
            filters=Filters(time_share, raw=settings[RAW_FILTERS]),
            courier=Courier(forwarder, queues, event_log, self._peers.seat, self._wake),
            forwarder=forwarder,
            sender=sender,
            freshness=Freshness(self._reader.confirm),
            scheduler=Scheduler(),
            time_share=time_share,
            event_log=event_log,
            set_aside=SetAside(queues, event_log, lambda: self._peers.replicas, self._heartbeat.publish_soon),
            tasks=self._work,
        )

    async def run(self, address: Address, metrics_address: Address | None, stop: asyncio.Event) -> None:
        async with AsyncExitStack() as stack:
            stack.callback(self._parts.sender.close)
            listening = {}
            if metrics_address:
                apart = Server(self._probes.handle).listening(*metrics_address)
                listening["metrics"] = await stack.enter_async_context(apart)
                self._probes = replace(self._probes, metrics=None)
            server = Server(self._handle)
            self._address = await server.listen(*address)
            log.info("listening", address=self._address, roles=self._roles, **listening)
            async with self._services:
                await self._serve(server, stop)
                for task in self._running:
                    task.cancel()

    async def _serve(self, server: Server, stop: asyncio.Event) -> None:
        drain_seconds, loop = self._settings[DRAIN_SECONDS], asyncio.get_running_loop()
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as deadline, self._work:
                self._start(self._reader.run())
                self._start(self._parts.freshness.run())
                self._start(self._heartbeat.run())
                if self._roles != ("ingress",):
                    self._start(self._peers.run(self._wake))
                if "retry" in self._roles:
                    self._start(self._retrier.run())
                if "fanout" in self._roles:
                    self._start(self._pullers.report_streams())
                    self._work.create_task(self._ticker.run())
                await stop.wait()

                log.info("draining")
                self._parts.courier.draining = True
                self._heartbeat.publish_soon()
                self._fanout.stop()
                self._retrier.stop()
                self._pullers.stop()
                self._ticker.stop()
                loop.call_later(drain_seconds, self._parts.sender.interrupt)
                deadline.reschedule(loop.time() + drain_seconds + _LAST_SECONDS)
                await server.close(drain_seconds or 1)
        if deadline.expired():
            log.warning("not drained in time: Pub/Sub will deliver the rest again")
        self._queues.abandon()

    def _start(self, service: Coroutine[Any, Any, None]) -> None:
        self._running.append(self._services.create_task(service))

    def _take_config(self, config: TargetsConfig) -> None:
        first = not self._routes.version
        self._routes.update(config)
        if "fanout" in self._roles:
            self._fanout.follow_config()
            self._pullers.follow_config()
            self._ticker.follow_config()
        if "retry" in self._roles:
            self._retrier.follow_config()
        if first:
            self._heartbeat.publish_soon()

    def _wake(self, route: Route, due: float = 0, size: int = 0) -> None:
        if "retry" in self._roles:
            self._retrier.wake(route, due, size)

    @property
    def _serving(self) -> bool:
        return self._reader.loaded.is_set() and not self._parts.courier.draining

    def _report(self) -> ReplicaReport:
        self._fanout.report_streams()
        return ReplicaReport(
            role=ROLE,
            address=self._address,
            serving=self._roles if self._serving else (),
            config_version=self._routes.version,
            extra={
                OUTCOMES: self._reporter.outcomes(),
                RUNS_SOURCES: self._serving and "fanout" in self._roles,
                TRAFFIC: self._reporter.summary(),
                HANDLING: self._parts.set_aside.for_report(),
            },
        )

    async def _handle(self, request: Request) -> Response:
        # These paths are no Broker's: only GET is taken, or the path has more than two parts.
        if request.path.startswith(f"{dead_letters.ROUTE}/") and request.path.strip("/").count("/") > 1:
            return self._heartbeat.refusal(request) or await self._dead_letters.handle(request)
        if request.method == "GET":
            if request.path == "/detail/traffic":
                namespace = request.query.get("namespace", "")
                return self._heartbeat.refusal(request) or json_response(self._reporter.detail(namespace))
            if answer := self._probes.answer(request):
                return answer
        if "ingress" not in self._roles:
            return text_response(404, "this replica does not have the role ingress")
        return await self._ingress.handle(request)

    def _metrics_registry(self) -> CollectorRegistry:
        registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        gauges = {
            "pilothouse_broker_buffered_bytes": (
                "Events held in memory.",
                lambda: sum(each.used for each in self._memory.values()),
            ),
            "pilothouse_broker_publishing_bytes": (
                "Copies of events in requests to Pub/Sub.",
                lambda: self._queues.request_bytes,
            ),
            "pilothouse_broker_retry_streams": (
                "Retry queues being pulled.",
                lambda: len(self._retrier.stays),
            ),
            "pilothouse_broker_config_check_failures": (
                "Checks of the targets-config's version that failed in a row.",
                lambda: self._parts.freshness.failures,
            ),
        }
        registry.register(Metrics(self._routes, gauges))
        return registry
