"""Takes an event out of circulation if it breaks the replicas that handle it, and keeps it as a dead letter.

Pub/Sub does not say how often it has delivered a message. So before a replica touches a large message that a dead
replica may have held, it names the message in its report. A replica that is killed leaves that report behind, and a
message that two dead replicas have named is set aside.
"""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

import structlog

from dataplane.cloudevents import messages
from dataplane.cloudevents.event import TooLarge
from dataplane.cloudevents.messages import Attempts, Failure
from dataplane.limits.budget import MIB
from dataplane.pubsub.queues import ACK_DEADLINE_SECONDS, Queues, Received
from dataplane.routing.routes import BrokerRoutes, Route
from dataplane.telemetry.event_log import EventLog
from reconcilers.cloud.errors import PubSubError
from reconcilers.eventing.reports.observations import Reason
from reconcilers.runtime.process import clock
from reconcilers.runtime.process.replicas import Replica

log = structlog.get_logger()

# The key in `ReplicaReport.extra`.
HANDLING = "handling"
# A smaller message cannot exhaust a replica's memory.
_LARGE = 1 * MIB
_DEATHS = 2
# A message stays named this long, which is ample for it to do its harm.
_NAMED_SECONDS = 10
_MOST_NAMED = 200
# A live replica renews its Lease every 2 s.
_SILENT_SECONDS = 10


class SetAside:
    def __init__(
        self,
        queues: Queues,
        event_log: EventLog,
        peers: Callable[[], Sequence[Replica] | None],
        report_soon: Callable[[], None],
    ) -> None:
        """`peers` gives None until their Leases have first been asked for."""
        self._queues = queues
        self._log = event_log
        self._peers = peers
        self._report_soon = report_soon
        self._named: dict[str, float] = {}
        self._reported = asyncio.Event()

    def is_suspect(self, received: Received) -> bool:
        """Naming a message takes a write, so a backlog that no replica has died of must not pay for it."""
        if len(received.data) < _LARGE or (age := time.time() - received.published) < ACK_DEADLINE_SECONDS:
            return False
        peers = self._peers()
        return peers is None or any(
            _SILENT_SECONDS < clock.seconds_since(each.renewed) < age + _SILENT_SECONDS for each in peers
        )

    def for_report(self) -> list[str]:
        now = time.monotonic()
        self._named = {id: at for id, at in self._named.items() if now - at < _NAMED_SECONDS}
        self._reported.set()
        self._reported.clear()
        return list(self._named)[-_MOST_NAMED:]

    async def clear(self, owner: BrokerRoutes | Route, received: Received) -> bool:
        """Whether a suspect may be handled. If not, it has been acknowledged or given back."""
        if (peers := self._peers()) is None:
            received.redeliver(1)
            return False
        deaths = sum(_is_dead(each) and received.id in each.report.extra.get(HANDLING, ()) for each in peers)
        if deaths >= _DEATHS and _broker_of(owner).entry.dead_letter_queue.ready:
            await self._set_aside(owner, received, f"{deaths} replicas died while they handled it")
            return False
        self._named[received.id] = time.monotonic()
        self._report_soon()
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                await self._reported.wait()
                await asyncio.sleep(0.05)  # for the report to be stored
        return True

    async def after_bug(self, owner: BrokerRoutes | Route, received: Received, bug: Exception) -> None:
        log.error(
            "a message could not be handled", namespace=owner.namespace, message_id=received.id, exc_info=bug
        )
        await self._set_aside(owner, received, "the data plane failed on it; its log has the details")

    async def _set_aside(self, owner: BrokerRoutes | Route, received: Received, why: str) -> None:
        broker = _broker_of(owner)
        failure = Failure(owner.target.name if isinstance(owner, Route) else "", 0, why)
        if not broker.entry.dead_letter_queue.ready:
            return received.redeliver(60)
        try:
            message = messages.as_dead_letter(received, Attempts(received.published), failure)
            await self._queues.publish(broker.entry.dead_letter_queue.topic, message, broker.namespace)
        except (TooLarge, PubSubError):
            return received.redeliver(60)
        if isinstance(owner, Route):
            owner.tally.dead_lettered += 1
            owner.tally.fail(Reason.DEAD_LETTERED, why)
        else:
            broker.tally.set_aside += 1
            broker.tally.outcome.fail(Reason.SET_ASIDE, why)
        names = {name: received.attributes.get(f"ce-{name}", "")[:256] for name in ("id", "source")}
        self._log.write("event set aside", owner, None, error=why, **names)
        return received.ack()


def _broker_of(owner: BrokerRoutes | Route) -> BrokerRoutes:
    return owner.broker if isinstance(owner, Route) else owner


def _is_dead(replica: Replica) -> bool:
    return clock.seconds_since(replica.renewed) > _SILENT_SECONDS
