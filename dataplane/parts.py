"""The parts of a replica that ingress, fanout, retry and the sources all work with."""

import asyncio
from dataclasses import dataclass

from dataplane.deadletters.poison import PoisonMessages
from dataplane.delivery.dispatcher import Dispatcher
from dataplane.delivery.transport import Transport
from dataplane.limits.scheduler import Scheduler
from dataplane.limits.tuning import Tuning
from dataplane.pubsub.queues import Queues
from dataplane.routing.filters import Filters
from dataplane.routing.freshness import Freshness
from dataplane.routing.routes import Routes
from dataplane.telemetry.event_log import EventLog
from reconcilers.runtime.process.fairness import CpuThrottle


@dataclass(frozen=True)
class Parts:
    tuning: Tuning
    routes: Routes
    queues: Queues
    filters: Filters
    freshness: Freshness
    dispatcher: Dispatcher
    transport: Transport
    poison: PoisonMessages
    scheduler: Scheduler
    cpu: CpuThrottle
    event_log: EventLog
    # Its tasks end by themselves once the receivers are stopped, and a shutdown waits for them.
    tasks: asyncio.TaskGroup
