"""A CloudPubSubSource at work: each message becomes an event, and is acknowledged once the sink has it."""

import asyncio
from collections import OrderedDict
from datetime import UTC, datetime

import msgspec

from dataplane.cloudevents.binding import Parcel
from dataplane.cloudevents.event import Event
from dataplane.delivery.parts import Parts
from dataplane.delivery.result import Interrupted
from dataplane.limits.budget import MIB, Budget
from dataplane.pubsub.queues import Flow, Received
from dataplane.routing.routes import SourceRoute
from dataplane.sources.sending import report, send
from reconcilers.eventing.reports.observations import Reason
from reconcilers.eventing.targets.model import SourceEntry

_LONGEST_WAIT = 600
_TOO_LARGE_WAIT = 60
# Longer than the wait, so that the source goes on saying so for as long as the message is there.
_TOO_LARGE_REPORT = 75
_REMEMBERED_FAILURES = 5000
# After this many failures in a row the sink is down, and a backlog is tried at only ten messages a second.
_FAILURES_OF_AN_OUTAGE, _OUTAGE_PAUSE = 200, 0.1


def event_of(source: SourceEntry, subscription: str, received: Received) -> Event:
    published = datetime.fromtimestamp(received.published, UTC).isoformat().replace("+00:00", "Z")
    message = {
        "messageId": received.id,
        "data": received.data,
        "attributes": received.attributes,
        "publishTime": published,
    }
    data = {
        "subscription": subscription.rpartition("/")[2],
        "message": {name: value for name, value in message.items() if value},
    }
    attributes = {**source.attributes, "specversion": "1.0", "id": received.id, "time": published}
    return Event(attributes, msgspec.json.encode(data))


class Pulling:
    def __init__(self, route: SourceRoute, parts: Parts, memory: Budget) -> None:
        self.subscription = route.pull.subscription
        self._route = route
        self._parts = parts
        self._stopped = False
        self._failures_in_a_row = 0
        # Pub/Sub counts attempts only under a dead-letter policy, so each replica counts those that it made.
        self._failures: OrderedDict[str, int] = OrderedDict()
        flow = Flow(
            memory.share(route.namespace, route), window_messages=200, window_bytes=8 * MIB, most_held=1000
        )
        self._receiver = parts.queues.receiver(self.subscription, self._take, flow)
        parts.tasks.create_task(self._receiver.run())

    def stop(self) -> None:
        self._stopped = True
        self._receiver.stop()

    def report_stream(self) -> None:
        """A subscription that cannot be pulled gives no event whose delivery could fail, so it is reported apart."""
        if self._receiver.error:
            report(self._route, Reason.CANNOT_PULL, self._receiver.error)
        elif self._route.tally.outcome.reason == Reason.CANNOT_PULL:
            report(self._route, "", "")

    async def _take(self, received: Received) -> None:
        if self._failures_in_a_row >= _FAILURES_OF_AN_OUTAGE and not self._stopped:
            await asyncio.sleep(_OUTAGE_PAUSE)
        await self._route.lane.enter(size := len(received.data), briefly=False)
        self._parts.tasks.create_task(self._deliver(received, size))

    async def _deliver(self, received: Received, size: int) -> None:
        try:
            if self._stopped:
                return received.redeliver()
            event = event_of(self._route.entry, self.subscription, received)
            received.charge(len(event.data))
            answer = await send(self._parts, self._route, Parcel(event, received.charge))
        except Interrupted:
            return received.redeliver()
        finally:
            self._route.lane.leave(size)
        failures = self._failures.pop(received.id, 0)
        if not answer.error:
            self._failures_in_a_row = 0
            return received.ack()
        if answer.status == 413:
            message = f"message {received.id} is {len(event.data):,} bytes as an event ({answer.error})"
            report(self._route, Reason.MESSAGE_TOO_LARGE, message, hold=_TOO_LARGE_REPORT)
            return received.redeliver(_TOO_LARGE_WAIT)
        self._failures_in_a_row += 1
        self._failures[received.id] = failures + 1
        if len(self._failures) > _REMEMBERED_FAILURES:
            self._failures.popitem(last=False)
        return received.redeliver(min(max(2 ** min(failures, 10), int(answer.retry_after)), _LONGEST_WAIT))
