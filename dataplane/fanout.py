"""Receives from each Broker's queue, and hands every event to the Triggers that it matches."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Coroutine
from typing import Any

import msgspec

from dataplane.cloudevents import messages
from dataplane.cloudevents.binding import Parcel
from dataplane.cloudevents.event import InvalidEvent
from dataplane.cloudevents.messages import Attempts
from dataplane.delivery.parts import Parts
from dataplane.delivery.result import Interrupted
from dataplane.limits.budget import MIB, Budget
from dataplane.limits.scheduler import Allowance
from dataplane.pubsub.queues import Flow, Received
from dataplane.routing.filters import Matches
from dataplane.routing.routes import BrokerRoutes, Route, Routes
from reconcilers.eventing.reports.observations import Reason

# An event may match thousands of Triggers. So that they do not each open a connection at once, a Broker has only
# this many deliveries under way that started within the last tenth of a second.
_MOST_STARTING = 256
# Deliveries under way, waiting or being parked, for all namespaces together.
_MOST_DELIVERIES = 30_000
_STUCK_SECONDS = 2
# A Broker that took over a queue leaves the events in it alone this long, so that its Triggers can be restored.
INHERITED_WAIT_SECONDS = 30
_COST_OF_A_MESSAGE, _COST_OF_A_DELIVERY = 40, 60


class Fanout:
    def __init__(self, routes: Routes, parts: Parts, memory: Budget) -> None:
        self._routes = routes
        self._memory = memory
        self._parts = parts
        self._deliveries = Budget(_MOST_DELIVERIES)
        self._running: dict[BrokerRoutes, _BrokerFanout] = {}
        self._stopped = False

    def follow_config(self) -> None:
        for broker, running in list(self._running.items()):
            if broker.gone or broker.entry.decouple_queue.subscription != running.subscription:
                self._running.pop(broker).stop()
        for broker in self._routes.brokers.values():
            if broker.entry.decouple_queue.ready and broker not in self._running and not self._stopped:
                self._running[broker] = _BrokerFanout(broker, self._parts, self._memory, self._deliveries)

    def stop(self) -> None:
        self._stopped = True
        for running in self._running.values():
            running.stop()

    def report_streams(self) -> None:
        for running in self._running.values():
            running.report_stream()


class _Job(msgspec.Struct):
    """One message on its way to its Triggers."""

    received: Received
    parcel: Parcel
    attempts: Attempts
    # The Broker's generation when the event was first matched.
    generation: int
    served: set[Route] = set()
    without_queue: set[Route] = set()
    # Its deliveries that are under way, and one more until the config has been confirmed for it.
    open_steps: int = 1
    interrupted: bool = False
    bug: Exception | None = None


class _BrokerFanout:
    def __init__(self, broker: BrokerRoutes, parts: Parts, memory: Budget, deliveries: Budget) -> None:
        self.subscription = broker.entry.decouple_queue.subscription
        self._broker = broker
        self._parts = parts
        self._deliveries = deliveries.share(broker.namespace, broker)
        self._allowance = Allowance(parts.scheduler, broker.namespace, broker)
        self._stopped = False
        self._unconfirmed: deque[_Job] = deque()
        # The current tenth of a second, and how many deliveries that started in it are still under way.
        self._period = self._starting = 0
        flow = Flow(
            memory.share(broker.namespace, broker),
            window_messages=1000,
            window_bytes=16 * MIB,
            most_held=5000,
            make_room=self._make_room,
        )
        self._receiver = parts.queues.receiver(self.subscription, self._take, flow)
        parts.tasks.create_task(self._receiver.run())

    def stop(self) -> None:
        self._stopped = True
        self._receiver.stop()

    def report_stream(self) -> None:
        """Ingress may go on accepting events that nobody can pull, and no delivery would fail to show it."""
        outcome, error = self._broker.tally.outcome, self._receiver.error
        if error and outcome.reason != Reason.PUBLISH_FAILING:
            outcome.fail(Reason.CANNOT_PULL, error)
        elif outcome.reason == Reason.CANNOT_PULL:
            outcome.succeed()

    def _make_room(self) -> None:
        """Parks the deliveries that are stuck. Their subscribers may get those events twice; others do not wait."""
        self._parts.sender.interrupt_slow(self._broker, _STUCK_SECONDS)

    async def _take(self, received: Received) -> None:
        """Matches the event and starts its deliveries. The Broker's next message waits for this, but not for those."""
        broker, parts = self._broker, self._parts
        if self._stopped:
            return received.redeliver()
        if received.published < broker.entry.inherited_at:
            wait = broker.entry.inherited_at + INHERITED_WAIT_SECONDS - time.time()
            if wait > 0:
                return received.redeliver(math.ceil(wait))
        if turn := self._allowance.turn(_COST_OF_A_MESSAGE + (len(received.data) >> 10)):
            await turn
        if parts.set_aside.is_suspect(received) and not await parts.set_aside.clear(broker, received):
            return None
        try:
            event = messages.decode(received.data, received.attributes, received.id)
            job = _Job(
                received, Parcel(event, received.charge), Attempts(int(received.published)), broker.generation
            )
            await self._start(job, await parts.filters.match(broker, event))
        except InvalidEvent as error:
            broker.tally.malformed += 1
            parts.event_log.write("dropped a message that is no CloudEvent", broker, None, error=str(error))
            return received.ack()
        except Exception as error:
            return await parts.set_aside.after_bug(broker, received, error)
        self._unconfirmed.append(job)
        if len(self._unconfirmed) == 1:
            parts.tasks.create_task(self._confirm())
        return None

    async def _start(self, job: _Job, matches: Matches) -> None:
        courier = self._parts.courier
        for route in (*matches.routes, *matches.too_costly):
            if route in job.served:
                continue
            if not route.had_queue and not route.target.ready:
                job.without_queue.add(route)
                continue
            if turn := self._allowance.turn(_COST_OF_A_DELIVERY):
                await turn
            while not self._may_start():  # noqa: ASYNC110
                await asyncio.sleep(0.002 if self._deliveries.has_room else 0.05)
            if route in matches.too_costly:
                work = courier.park_unmatched(
                    route, job.parcel.event, job.attempts, matches.too_costly[route]
                )
            else:
                work = courier.deliver(route, job.parcel, job.attempts)
            self._starting += 1
            self._deliveries.take(1)
            job.served.add(route)
            job.open_steps += 1
            self._parts.tasks.create_task(self._run(work, job, self._period))

    def _may_start(self) -> bool:
        if (period := int(time.monotonic() * 10)) != self._period:
            self._period, self._starting = period, 0
        if not self._deliveries.has_room:
            self._make_room()
            return False
        return self._starting < _MOST_STARTING

    async def _run(self, work: Coroutine[Any, Any, None], job: _Job, period: int) -> None:
        try:
            await work
        except Interrupted:
            job.interrupted = True
        except Exception as error:
            job.bug = error
        finally:
            self._starting -= period == self._period
            self._deliveries.give_back(1)
            self._end_step(job)

    async def _confirm(self) -> None:
        """Events were matched by the config that we had. If it was behind, the Triggers that it lacked get them now."""
        broker, parts = self._broker, self._parts
        while self._unconfirmed:
            job = self._unconfirmed[0]
            await parts.freshness.confirm(job.received.arrived)
            if broker.generation != job.generation:
                try:
                    await self._start(
                        job, await parts.filters.match(broker, job.parcel.event, job.generation)
                    )
                except Exception as error:
                    job.bug = error
            self._end_step(self._unconfirmed.popleft())

    def _end_step(self, job: _Job) -> None:
        """After the last step, every Trigger has the event or has it queued, and the message is acknowledged."""
        job.open_steps -= 1
        if job.open_steps:
            return
        broker, parts = self._broker, self._parts
        for route in job.without_queue - job.served:
            route.tally.missed += 1
            parts.event_log.write(
                "event missed", route, job.parcel.event, error="the Trigger has no queue yet"
            )
        broker.tally.unmatched += not job.served and not job.without_queue
        if job.bug:
            parts.tasks.create_task(parts.set_aside.after_bug(broker, job.received, job.bug))
        elif job.interrupted or broker.gone:
            # A Broker that has left the config may only have been left out of it, so its events stay queued.
            job.received.redeliver()
        else:
            job.received.ack()
