"""The parts of a replica that ingress, fanout and retry all work with."""

import asyncio
from dataclasses import dataclass

from dataplane.deadletters.poison import SetAside
from dataplane.delivery.dispatcher import Courier
from dataplane.delivery.transport import Forwarder
from dataplane.delivery.webhook import Sender
from dataplane.limits.scheduler import Scheduler
from dataplane.pubsub.queues import Queues
from dataplane.routing.filters import Filters
from dataplane.routing.freshness import Freshness
from dataplane.telemetry.event_log import EventLog
from reconcilers.runtime.process.fairness import CpuThrottle


@dataclass(frozen=True)
class Parts:
    queues: Queues
    filters: Filters
    courier: Courier
    forwarder: Forwarder
    sender: Sender
    freshness: Freshness
    scheduler: Scheduler
    time_share: CpuThrottle
    event_log: EventLog
    set_aside: SetAside
    # Its tasks end by themselves once the receivers are stopped, and a shutdown waits for them.
    tasks: asyncio.TaskGroup
