"""The messages of one subscription that we hold: extends their deadlines, and acks or returns them in batches."""

import asyncio
import time
from collections import defaultdict
from typing import Any

import structlog

from dataplane.budget import Budget
from dataplane.pubsub.connection import AcknowledgeRequest, Connection, ModifyAckDeadlineRequest, PubSubError

log = structlog.get_logger()

# After a crash, this is how long its messages wait for another replica.
LEASE_SECONDS = 20
# Stands for the decoded event and the tasks that deliver it.
_OVERHEAD_BYTES = 8 << 10
_LINGER_SECONDS = 0.02
# A request may have 512 KiB, and the service's ack IDs have about 200 bytes.
_IDS_A_CALL = 1000


class Lease:
    __slots__ = ("ack_id", "expires", "message", "received", "size")

    def __init__(self, received: Any, now: float) -> None:
        self.ack_id: str = received.ack_id
        # A copy, or one slow message would keep its whole batch in memory.
        serialized = received.message.SerializeToString()
        self.message = type(received.message).FromString(serialized)
        self.size = len(serialized)
        self.received = now
        self.expires = now + LEASE_SECONDS


class Leases:
    def __init__(
        self, connection: Connection, subscription: str, budget: Budget, tasks: asyncio.TaskGroup
    ) -> None:
        self.held: set[Lease] = set()
        self._connection = connection
        self._subscription = subscription
        self._budget = budget
        self._tasks = tasks
        # Ack IDs by their new deadline. None is an ack.
        self._unsent: defaultdict[int | None, list[str]] = defaultdict(list)

    @property
    def has_room(self) -> bool:
        return self._budget.has_room(self._subscription)

    def take(self, response: Any) -> list[Lease]:
        now = time.monotonic()
        leases = [Lease(each, now) for each in response.received_messages]
        self.held.update(leases)
        self._budget.take(self._subscription, sum(each.size + _OVERHEAD_BYTES for each in leases))
        return leases

    def settle(self, lease: Lease, back_in: int | None) -> None:
        """Ack it, or with `back_in` let Pub/Sub deliver it again after that many seconds."""
        self.held.remove(lease)
        self._budget.give_back(self._subscription, lease.size + _OVERHEAD_BYTES)
        self._send_soon(lease.ack_id, back_in)

    def extend(self) -> None:
        now = time.monotonic()
        for lease in self.held:
            if lease.expires - now < LEASE_SECONDS * 0.6:
                lease.expires = now + LEASE_SECONDS
                self._send_soon(lease.ack_id, LEASE_SECONDS)

    def _send_soon(self, ack_id: str, deadline: int | None) -> None:
        if not self._unsent:
            self._tasks.create_task(self._flush())
        self._unsent[deadline].append(ack_id)

    async def _flush(self) -> None:
        await asyncio.sleep(_LINGER_SECONDS)
        unsent, self._unsent = self._unsent, defaultdict(list)
        for deadline, ids in unsent.items():
            for start in range(0, len(ids), _IDS_A_CALL):
                self._tasks.create_task(self._send(ids[start : start + _IDS_A_CALL], deadline))

    async def _send(self, ack_ids: list[str], deadline: int | None) -> None:
        fields = {"subscription": self._subscription, "ack_ids": ack_ids}
        try:
            if deadline is None:
                await self._connection.call("Subscriber/Acknowledge", AcknowledgeRequest(**fields), tries=7)
            else:
                request = ModifyAckDeadlineRequest(**fields, ack_deadline_seconds=deadline)
                await self._connection.call("Subscriber/ModifyAckDeadline", request)
        except PubSubError as error:
            if error.code != "NOT_FOUND":
                log.warning(
                    "messages may be delivered again", subscription=self._subscription, error=str(error)
                )
