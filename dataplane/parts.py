"""The parts of a replica that ingress, fanout and retry all work with."""

import asyncio
from dataclasses import dataclass

from dataplane.courier import Courier
from dataplane.event_log import EventLog
from dataplane.filters import Filters
from dataplane.forwarder import Forwarder
from dataplane.freshness import Freshness
from dataplane.queues import Queues
from dataplane.scheduler import Scheduler
from dataplane.sender import Sender
from dataplane.set_aside import SetAside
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
