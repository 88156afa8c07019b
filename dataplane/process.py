"""One data-plane process: builds the parts that its roles need, runs them, and drains them."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from typing import Any

import structlog
from prometheus_client import CollectorRegistry, ProcessCollector

from dataplane.deadletters.poison import HANDLING, PoisonMessages
from dataplane.delivery.dispatcher import Dispatcher
from dataplane.delivery.http import HttpTransport
from dataplane.delivery.reach import ClusterRanges, guards
from dataplane.delivery.tokens import SenderTokens
from dataplane.delivery.transport import LoopBudget, Transport
from dataplane.fanout import Fanout
from dataplane.ingress import Ingress
from dataplane.limits.budget import Budget
from dataplane.limits.scheduler import Scheduler
from dataplane.limits.tuning import Tuning
from dataplane.parts import Parts
from dataplane.pubsub.receiver import PubSubQueues
from dataplane.retry.ordered import OrderedStreams
from dataplane.retry.peers import ROLE, Peers
from dataplane.retry.renewal import Renewal
from dataplane.retry.streams import RetryStreams
from dataplane.routing.authentication import Authenticator
from dataplane.routing.authorization import Authorizer
from dataplane.routing.filters import Filters
from dataplane.routing.freshness import Freshness
from dataplane.routing.routes import Routes
from dataplane.sources.runner import SourceRunner
from dataplane.sources.schedules import LEASE, Schedules
from dataplane.telemetry.event_log import EventLog
from dataplane.telemetry.metrics import Metrics
from dataplane.telemetry.reports import Reporter
from dataplane.telemetry.stats import Stats
from dataplane.telemetry.tracing import Tracer
from reconcilers.cloud.pubsub import PubSub
from reconcilers.eventing.data_plane_settings import (
    ALLOW_LOOPBACK,
    BUFFER,
    DRAIN_SECONDS,
    RAW_FILTERS,
    REPLY_BUDGET,
    REQUIRE_TOKEN,
    TUNING,
)
from reconcilers.eventing.reports import senders
from reconcilers.eventing.reports.observations import OBSERVATIONS
from reconcilers.eventing.reports.traffic import TRAFFIC
from reconcilers.eventing.sources.types import RUNS_SOURCES
from reconcilers.eventing.targets.model import TargetsConfig
from reconcilers.eventing.targets.reader import TargetsReader
from reconcilers.kube.cache import Cache
from reconcilers.kube.client import Client
from reconcilers.kube.objects import Key
from reconcilers.runtime.process.election import LeaseLock
from reconcilers.runtime.process.fairness import CpuThrottle
from reconcilers.runtime.process.http.server import Request, Response, Server, json_response, text_response
from reconcilers.runtime.process.replicas import Heartbeat
from reconcilers.runtime.process.reports import ReplicaReport
from reconcilers.runtime.process.serving import Probes
from reconcilers.runtime.sdk.settings import Settings

log = structlog.get_logger()

ROLES = ("ingress", "fanout", "retry")
Address = tuple[str, int]

# Of the buffer. Replies are new events too, and count for ingress.
_EIGHTHS = {"ingress": 2, "fanout": 2, "retry": 2, "slow retry": 1, "ordered": 1}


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
        self._tuning = tuning = Tuning().changed(settings[TUNING])
        self._roles = roles
        self._address = ""
        # Services run until the end. The work on messages ends by itself, once it is stopped and has drained.
        self._services = asyncio.TaskGroup()
        self._work = asyncio.TaskGroup()
        # What the roles do at the start, at each change of the config, and at the drain.
        self._runs: list[Callable[[], Coroutine[Any, Any, None]]] = []
        self._followers: list[Callable[[], None]] = []
        self._stops: list[Callable[[], None]] = []

        self._routes = routes = Routes(Stats(tuning.reports.window_seconds))
        self._reader = TargetsReader(client, cache, settings.namespace, self._take_config)
        self._reporter = Reporter(routes.stats, tuning.reports)
        self._heartbeat = Heartbeat(client, settings.namespace, self._report, seconds=tuning.reports.seconds)
        self._peers = Peers(
            client, settings.namespace, self._heartbeat.identity, routes, tuning.reports.seconds
        )
        self._memory = {name: Budget(settings[BUFFER] // 8 * eighths) for name, eighths in _EIGHTHS.items()}
        self._queues = PubSubQueues(pubsub, self._services, tuning.pubsub)
        self._ranges, self._tokens = ClusterRanges(cache), SenderTokens(client, tuning.tokens)
        self._parts = parts = self._build_parts(client, tracer)

        self._ingress = Ingress(parts, self._memory["ingress"], self._authorizer, tracer)
        self._retry_streams = RetryStreams(parts, self._memory["retry"], self._memory["slow retry"])
        if "fanout" in roles:
            self._add_fanout(client)
        if "retry" in roles:
            self._add_retry()
        unready = "it is draining, or has not read the targets-config yet"
        self._probes = Probes(
            self._metrics_registry(),
            ready={"serving": lambda: "" if self._serving else unready, "identity": self._authorizer.unready},
        )

    def _build_parts(self, client: Client, tracer: Tracer | None) -> Parts:
        settings, tuning, queues = self._settings, self._tuning, self._queues
        event_log, cpu = EventLog(tuning.reports), CpuThrottle()
        http = HttpTransport(
            guards(settings[ALLOW_LOOPBACK], self._ranges.public),
            self._tokens,
            self._memory["ingress"],
            tuning.delivery,
        )
        loops = LoopBudget(settings[REPLY_BUDGET], tuning.delivery.max_chains)
        authenticator = None
        if "ingress" in self._roles:
            authenticator = Authenticator(
                client,
                tuning.identity,
                require_token=settings[REQUIRE_TOKEN],
                allow_loopback=settings[ALLOW_LOOPBACK],
            )
        self._authorizer = Authorizer(client, authenticator, cpu, tuning.identity, raw=settings[RAW_FILTERS])
        filters = Filters(cpu, tuning.filters, raw=settings[RAW_FILTERS])
        transport = Transport(self._routes, http, queues, loops, self._authorizer.admit_own, filters, tracer)
        return Parts(
            tuning=tuning,
            routes=self._routes,
            queues=queues,
            filters=filters,
            freshness=Freshness(self._reader.confirm, tuning.freshness),
            dispatcher=Dispatcher(transport, queues, event_log, self._peers.index, tuning.delivery),
            transport=transport,
            poison=PoisonMessages(
                queues, event_log, lambda: self._peers.replicas, self._heartbeat.publish_soon, tuning.poison
            ),
            scheduler=Scheduler(tuning.turns),
            cpu=cpu,
            event_log=event_log,
            tasks=self._work,
        )

    def _add_fanout(self, client: Client) -> None:
        parts, memory, key = self._parts, self._memory["fanout"], Key(self._settings.namespace, LEASE)
        schedules = Schedules(
            parts, LeaseLock(client, key, self._heartbeat.identity, parts.tuning.sources.lease_seconds)
        )
        fanout, sources = Fanout(parts, memory), SourceRunner(parts, memory, schedules)
        self._runs += [schedules.run]
        self._followers += [fanout.follow_config, sources.follow_config]
        self._stops += [fanout.stop, sources.stop, schedules.stop]

    def _add_retry(self) -> None:
        streams, renewal = self._retry_streams, Renewal(self._parts)
        self._parts.dispatcher.on_queued = self._peers.on_written = streams.wake
        ordered = OrderedStreams(self._parts, self._memory["ordered"])
        self._runs += [streams.run, ordered.run, renewal.run]
        self._followers += [streams.follow_config, ordered.follow_config]
        self._stops += [streams.stop, ordered.stop, renewal.stop]

    async def run(self, address: Address, metrics_address: Address | None, stop: asyncio.Event) -> None:
        async with AsyncExitStack() as stack:
            stack.callback(self._parts.transport.http.close)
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

    async def _serve(self, server: Server, stop: asyncio.Event) -> None:
        drain_seconds, loop = self._settings[DRAIN_SECONDS], asyncio.get_running_loop()
        services = [self._reader.run, self._parts.freshness.run, self._heartbeat.run, self._authorizer.run]
        services += [self._peers.run, self._ranges.run, self._tokens.run] if self._runs else []
        running = [self._services.create_task(run()) for run in services]
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as deadline, self._work:
                for run in self._runs:
                    self._work.create_task(run())
                await stop.wait()

                log.info("draining")
                self._parts.dispatcher.draining = True
                self._heartbeat.publish_soon()
                for stop_part in self._stops:
                    stop_part()
                loop.call_later(drain_seconds, self._parts.transport.http.interrupt)
                deadline.reschedule(loop.time() + drain_seconds + self._tuning.last_seconds)
                await server.close(drain_seconds or 1)
        if deadline.expired():
            log.warning("not drained in time: Pub/Sub will deliver the rest again")
        self._queues.abandon()
        for task in running:
            task.cancel()

    def _take_config(self, config: TargetsConfig) -> None:
        first = not self._routes.version
        self._routes.update(config)
        self._parts.dispatcher.follow_config()
        for follow in self._followers:
            follow()
        if first:
            self._heartbeat.publish_soon()

    @property
    def _serving(self) -> bool:
        return self._reader.loaded.is_set() and not self._parts.dispatcher.draining

    def _report(self) -> ReplicaReport:
        return ReplicaReport(
            role=ROLE,
            address=self._address,
            serving=self._roles if self._serving else (),
            config_version=self._routes.version,
            extra={
                OBSERVATIONS: self._reporter.observations(),
                RUNS_SOURCES: self._serving and "fanout" in self._roles,
                senders.REFUSED: self._authorizer.refusals.summary(),
                TRAFFIC: self._reporter.summary(),
                HANDLING: self._parts.poison.for_report(),
            },
        )

    async def _handle(self, request: Request) -> Response:
        # These paths are no Broker's: only GET is taken.
        if request.method == "GET":
            if request.path == "/detail/traffic":
                namespace = request.query.get("namespace", "")
                return self._heartbeat.refusal(request) or json_response(self._reporter.detail(namespace))
            if request.path == senders.ROUTE:
                refused = self._authorizer.refusals.detail
                return self._heartbeat.refusal(request) or json_response(
                    refused(request.query.get("namespace", ""))
                )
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
                lambda: len(self._retry_streams.open),
            ),
            "pilothouse_broker_config_check_failures": (
                "Checks of the targets-config's version that failed in a row.",
                lambda: self._parts.freshness.failures,
            ),
        }
        registry.register(Metrics(self._routes.stats, gauges))
        registry.register(self._authorizer.refusals)
        return registry
