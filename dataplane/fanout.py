"""Receives from each inlet's queue, and hands every event to the targets that it matches.

An event may be owed to a target that this replica does not know: its config could not be confirmed, or its Broker was
restored ahead of the Triggers. Such an event is delivered to the known targets, and queued again with a list of them.
Whichever replica gets it next delivers it only to the others.
"""

import asyncio
import time
from collections import deque
from collections.abc import Coroutine
from typing import Any

import msgspec

from dataplane.cloudevents import messages
from dataplane.cloudevents.binding import EncodedEvent
from dataplane.cloudevents.event import PARTITION_KEY, InvalidEvent
from dataplane.cloudevents.messages import Attempts
from dataplane.delivery.policy import MAX_WAIT, Interrupted
from dataplane.limits.budget import Budget, TooLarge
from dataplane.limits.scheduler import Allowance
from dataplane.limits.workers import Workers
from dataplane.parts import Parts
from dataplane.pubsub.queues import Flow, Received
from dataplane.routing.filters import Matches
from dataplane.routing.routes import Inlet, Route
from reconcilers.cloud.errors import PubSubError
from reconcilers.eventing.reports.observations import Reason
from reconcilers.runtime.process.clock import sleep


class Fanout:
    def __init__(self, parts: Parts, memory: Budget) -> None:
        self._parts = parts
        self._memory = memory
        self._deliveries = Budget(parts.tuning.fanout.max_deliveries)
        self._workers = Workers(parts.tasks, parts.tuning.fanout.max_starting)
        self._running: dict[Inlet, _InletFanout] = {}
        self._stopped = False

    def follow_config(self) -> None:
        for inlet, running in list(self._running.items()):
            if inlet.gone or inlet.entry.decouple_queue.subscription != running.subscription:
                self._running.pop(inlet).stop()
        for inlet in self._parts.routes.inlets.values():
            if inlet.entry.decouple_queue.ready and inlet not in self._running and not self._stopped:
                self._running[inlet] = _InletFanout(
                    inlet, self._parts, self._memory, self._deliveries, self._workers
                )

    def stop(self) -> None:
        self._stopped = True
        self._workers.stop()
        for running in self._running.values():
            running.stop()


class _Job(msgspec.Struct):
    """One message on its way to its targets."""

    received: Received
    encoded: EncodedEvent
    attempts: Attempts
    # The inlet's generation when the event was first matched.
    generation: int
    # The marks of the targets that had it before it was queued, and whether that was the second time or later.
    served_before: frozenset[str]
    requeued: bool
    served: set[Route] = set()
    without_queue: set[Route] = set()
    # Its deliveries that are under way, and one more until the config has been asked about.
    open_steps: int = 1
    confirmed: bool = False
    interrupted: bool = False
    bug: Exception | None = None


class _InletFanout:
    def __init__(
        self, inlet: Inlet, parts: Parts, memory: Budget, deliveries: Budget, workers: Workers
    ) -> None:
        self.subscription = inlet.entry.decouple_queue.subscription
        self._inlet = inlet
        self._parts = parts
        self._workers = workers
        self._numbers = numbers = parts.tuning.fanout
        self._costs = parts.tuning.turns
        self._deliveries = deliveries.share(inlet.namespace, inlet)
        self._allowance = Allowance(parts.scheduler, inlet.namespace, inlet)
        self._stopped = False
        self._unconfirmed: deque[_Job] = deque()
        # The current period, and how many deliveries that started in it are still under way.
        self._period = self._starting = 0
        self._delivery_ended = asyncio.Event()
        flow = Flow(
            memory.share(inlet.namespace, inlet),
            numbers.window_messages,
            numbers.window_bytes,
            numbers.max_held,
            make_room=lambda: parts.dispatcher.make_room(inlet),
            # Ingress may go on accepting events that nobody can pull, and no delivery would fail to show it.
            on_error=lambda error: inlet.stats.health.follow(Reason.CANNOT_PULL, error),
        )
        self._receiver = parts.queues.receiver(self.subscription, self._take, flow)
        parts.tasks.create_task(self._receiver.run())

    def stop(self) -> None:
        self._stopped = True
        self._receiver.stop()

    async def _take(self, received: Received) -> None:
        """Matches the event and starts its deliveries. The inlet's next message waits for this, but not for those."""
        inlet, parts = self._inlet, self._parts
        if self._stopped:
            return received.redeliver()
        attempts, served, requeued = messages.progress_in(received)
        if requeued and parts.freshness.outage and not self._is_old(received):
            return self._put_off(received, attempts)
        if turn := self._allowance.turn(self._costs.message_cost + (len(received.data) >> 10)):
            await turn
        if parts.poison.is_suspect(received) and not await parts.poison.clear(inlet, received):
            return None
        try:
            event = messages.decode(received.data, received.attributes, received.id)
            job = _Job(
                received, EncodedEvent(event, received.charge), attempts, inlet.generation, served, requeued
            )
            await self._start(job, await parts.filters.match(inlet, event))
        except InvalidEvent as error:
            inlet.stats.malformed += 1
            parts.event_log.write(
                "dropped a message that is no CloudEvent", inlet.subject, None, error=str(error)
            )
            return received.ack()
        except Exception as error:
            return await parts.poison.after_bug(inlet, received, error)
        self._unconfirmed.append(job)
        if len(self._unconfirmed) == 1:
            self._workers.start(self._confirm())
        return None

    async def _start(self, job: _Job, matches: Matches) -> None:
        dispatcher = self._parts.dispatcher
        for route in (*matches.routes, *matches.too_costly):
            if route in job.served or (job.served_before and route.mark in job.served_before):
                continue
            if not route.had_queue and not route.target.ready:
                job.without_queue.add(route)
                continue
            if turn := self._allowance.turn(self._costs.delivery_cost):
                await turn
            if not self._may_start():
                await self._wait_to_start()
            if route.target.awaited or route in matches.too_costly:
                work = self._park_unmatched(route, job, matches.too_costly.get(route, ""))
            elif route.ordered and job.encoded.event.attributes.get(PARTITION_KEY):
                # The replica that took it in did not know of the order yet.
                work = dispatcher.requeue(route, job.encoded.event, job.attempts, ordered=True)
            else:
                work = dispatcher.dispatch(route, job.encoded, job.attempts)
            self._starting += 1
            self._deliveries.take(1)
            job.served.add(route)
            job.open_steps += 1
            self._workers.start(self._run(work, job, self._period))

    async def _park_unmatched(self, route: Route, job: _Job, why: str) -> None:
        """The target's filters are not known yet, or ran past their budget. They judge the event later."""
        event = job.encoded.event
        await self._parts.dispatcher.park(route, event, msgspec.structs.replace(job.attempts, unmatched=True))
        if why:
            route.stats.health.fault(Reason.MATCHING_BUDGET, why)
            self._parts.event_log.write("event parked", route.subject, event, error=why)

    def _may_start(self) -> bool:
        if (period := int(time.monotonic() / self._numbers.starting_period_seconds)) != self._period:
            self._period, self._starting = period, 0
        return self._starting < self._numbers.max_starting and self._deliveries.has_room

    async def _wait_to_start(self) -> None:
        while not self._may_start():
            if not self._deliveries.has_room:
                self._parts.dispatcher.make_room(self._inlet)
            self._delivery_ended.clear()
            period = self._numbers.starting_period_seconds
            await sleep(period - time.monotonic() % period, self._delivery_ended)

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
            self._delivery_ended.set()
            self._end_step(job)

    async def _confirm(self) -> None:
        """Events were matched by the config that we had. If it was behind, the targets that it lacked get them now."""
        inlet, parts = self._inlet, self._parts
        while self._unconfirmed:
            job = self._unconfirmed[0]
            arrived = job.received.arrived
            job.confirmed = parts.freshness.confirmed_at >= arrived or await parts.freshness.confirm(arrived)
            if inlet.generation != job.generation:
                try:
                    await self._start(
                        job, await parts.filters.match(inlet, job.encoded.event, job.generation)
                    )
                except Exception as error:
                    job.bug = error
            self._end_step(self._unconfirmed.popleft())

    def _end_step(self, job: _Job) -> None:
        """After the last step, every known target has the event or has it queued."""
        job.open_steps -= 1
        if job.open_steps:
            return
        inlet, parts, received, numbers = self._inlet, self._parts, job.received, self._numbers
        taken = job.served or job.served_before
        inherited = job.attempts.first_seen < inlet.entry.inherited_at
        patience = numbers.inherited_seconds if taken else numbers.unclaimed_seconds
        if job.bug:
            parts.tasks.create_task(parts.poison.after_bug(inlet, received, job.bug))
        elif job.interrupted or inlet.gone:
            # An inlet that has left the config may only have been left out of it, so its events stay queued.
            received.redeliver()
        elif not job.confirmed or (inherited and time.time() < inlet.entry.inherited_at + patience):
            parts.tasks.create_task(self._keep_queued(job))
        elif inherited and not taken and inlet.entry.dead_letter_queue.topic:
            why = (
                f"it was queued before the {inlet.subject.kind} was restored, and nothing has taken it since"
            )
            parts.tasks.create_task(parts.poison.set_aside(inlet, received, why))
        else:
            for route in job.without_queue - job.served:
                route.stats.missed += 1
                parts.event_log.write(
                    "event missed", route.subject, job.encoded.event, error="it has no queue yet"
                )
            inlet.stats.unmatched += not taken and not job.without_queue
            received.ack()

    async def _keep_queued(self, job: _Job) -> None:
        received, inlet = job.received, self._inlet
        if job.requeued and not job.served and not self._is_old(received):
            return self._put_off(received, job.attempts)
        served = {*job.served_before, *(route.mark for route in job.served)}
        try:
            message = messages.encode_served(job.encoded.event, job.attempts, served)
            await self._parts.queues.publish(inlet.entry.decouple_queue.topic, message, inlet.namespace)
        except (TooLarge, PubSubError):
            return self._put_off(received, job.attempts)
        return received.ack()

    def _put_off(self, received: Received, attempts: Attempts) -> None:
        age = time.time() - max(attempts.first_seen, self._inlet.entry.inherited_at)
        received.redeliver(
            int(min(max(age * self._numbers.put_off_factor, self._numbers.min_put_off_seconds), MAX_WAIT))
        )

    def _is_old(self, received: Received) -> bool:
        return time.time() - received.published > self._parts.tuning.renewal.after_seconds
