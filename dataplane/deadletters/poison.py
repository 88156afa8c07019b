"""Takes a message out of circulation if it breaks the replicas that handle it, and keeps it as a dead letter.

Pub/Sub does not say how often it has delivered a message. So before a replica touches a large message that a dead
replica may have held, it names the message in its report. A replica that is killed leaves that report behind, and a
message that two dead replicas have named is set aside.
"""

import asyncio
import time
from collections.abc import Callable, Sequence

import structlog
from cachetools import TTLCache

from dataplane.cloudevents import messages
from dataplane.cloudevents.messages import Attempts
from dataplane.limits import tuning
from dataplane.limits.budget import TooLarge
from dataplane.pubsub.queues import ACK_DEADLINE_SECONDS, Queues, Received
from dataplane.routing.routes import Inlet, Route
from dataplane.telemetry.event_log import EventLog
from reconcilers.cloud.errors import PubSubError
from reconcilers.eventing.queues.notes import LetterCause
from reconcilers.eventing.reports.observations import Reason
from reconcilers.eventing.targets.model import Queue
from reconcilers.runtime.process import clock
from reconcilers.runtime.process.replicas import Replica

log = structlog.get_logger()

# The key in `ReplicaReport.extra`.
HANDLING = "handling"
BUG = "the data plane failed on it; its log has the details"


class PoisonMessages:
    def __init__(
        self,
        queues: Queues,
        event_log: EventLog,
        peers: Callable[[], Sequence[Replica] | None],
        report_soon: Callable[[], None],
        numbers: tuning.Poison,
    ) -> None:
        """`peers` gives None until their Leases have first been asked for."""
        self._queues = queues
        self._log = event_log
        self._peers = peers
        self._report_soon = report_soon
        self._numbers = numbers
        self._named = TTLCache[str, None](numbers.max_named, numbers.named_seconds, time.monotonic)
        self._reported = asyncio.Event()

    def is_suspect(self, received: Received) -> bool:
        """Naming a message takes a write, so a backlog that no replica has died of must not pay for it."""
        if len(received.data) < self._numbers.large_bytes:
            return False
        age, peers, silent = time.time() - received.published, self._peers(), self._numbers.silent_seconds
        died_since = (silent < clock.seconds_since(each.renewed) < age + silent for each in peers or ())
        return age >= ACK_DEADLINE_SECONDS and (peers is None or any(died_since))

    def for_report(self) -> list[str]:
        self._reported.set()
        self._reported.clear()
        return list(self._named)

    async def clear(self, owner: Inlet | Route, received: Received) -> bool:
        """Whether a suspect may be handled. If not, it has been acknowledged or given back."""
        if (peers := self._peers()) is None:
            received.redeliver(1)
            return False
        dead = (each for each in peers if clock.seconds_since(each.renewed) > self._numbers.silent_seconds)
        deaths = sum(received.id in each.report.extra.get(HANDLING, ()) for each in dead)
        if deaths >= self._numbers.deaths and _letters_of(owner).ready:
            await self.set_aside(owner, received, f"{deaths} replicas died while they handled it")
            return False
        self._named[received.id] = None
        self._report_soon()
        await clock.sleep(1, self._reported)
        await asyncio.sleep(0.05)  # for the report to be stored
        return True

    async def after_bug(self, owner: Inlet | Route, received: Received, bug: Exception) -> None:
        log_bug(owner, received, bug)
        await self.set_aside(owner, received, BUG)

    async def set_aside(self, owner: Inlet | Route, received: Received, why: str) -> None:
        kept = await self.keep(owner, received, why)
        return received.ack() if kept else received.redeliver(self._numbers.again_seconds)

    async def keep(self, owner: Inlet | Route, received: Received, why: str) -> bool:
        """Makes it a dead letter without decoding it. False if that cannot be done now."""
        queue, cause = (
            _letters_of(owner),
            LetterCause(owner.letter_name if isinstance(owner, Route) else "", 0, why),
        )
        if not queue.ready:
            return False
        try:
            message = messages.as_dead_letter(received, Attempts(received.published), cause)
            await self._queues.publish(queue.topic, message, owner.namespace)
        except (TooLarge, PubSubError):
            return False
        if isinstance(owner, Route):
            owner.stats.dead_lettered += 1
            owner.stats.health.lose(Reason.DEAD_LETTERED, why)
        else:
            owner.stats.set_aside += 1
            owner.stats.health.lose(Reason.SET_ASIDE, why)
        names = {name: received.attributes.get(f"ce-{name}", "")[:256] for name in ("id", "source")}
        self._log.write("event set aside", owner.subject, None, error=why, **names)
        return True


def log_bug(owner: Inlet | Route, received: Received, bug: Exception) -> None:
    log.error(
        "a message could not be handled", namespace=owner.namespace, message_id=received.id, exc_info=bug
    )


def _letters_of(owner: Inlet | Route) -> Queue:
    return (owner.parent if isinstance(owner, Route) else owner).entry.dead_letter_queue
