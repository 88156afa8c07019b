"""One attempt to get a source's event to its sink, within the shares that a Trigger's deliveries have."""

import asyncio
import time

from dataplane.cloudevents.binding import Parcel
from dataplane.delivery.parts import Parts
from dataplane.delivery.result import Answer
from dataplane.routing.routes import SourceRoute
from reconcilers.eventing.reports.observations import Reason

_COST_OF_AN_EVENT = 100


async def send(parts: Parts, route: SourceRoute, parcel: Parcel) -> Answer:
    """Counts and logs the attempt. Raises Interrupted at a shutdown."""
    tally, connections = route.tally, parts.courier.connections
    if turn := parts.scheduler.turn(
        route.namespace, route, _COST_OF_AN_EVENT + (len(parcel.event.data) >> 10)
    ):
        await turn
    while tally.in_flight and not connections.has_room(route.namespace):  # noqa: ASYNC110
        await asyncio.sleep(0.25)
    if not route.open:
        return Answer(error="the source has no sink")
    began, connection = time.monotonic(), connections.share(route.namespace, route)
    if not tally.in_flight:
        tally.unanswered_since = began
    tally.in_flight += 1
    connection.take(1)
    try:
        answer = await parts.forwarder.from_source(route, parcel)
    finally:
        tally.in_flight -= 1
        connection.give_back(1)
    tally.unanswered_since = ended = time.monotonic()
    route.lane.observe(ended - began)
    if answer.error:
        tally.failed += 1
        parts.event_log.write("delivery failed", route, parcel.event, error=answer.error)
    else:
        tally.delivered += 1
    report(route, answer.error and Reason.SINK_REFUSING, answer.error)
    return answer


def report(route: SourceRoute, reason: str, message: str, hold: float = 0) -> None:
    """Sets the last outcome. With `hold`, it is dated ahead, so that no replica's next success hides it at once."""
    outcome = route.tally.outcome
    if outcome.time > time.time() and not hold:
        return
    if reason:
        route.tally.fail(reason, message)
    else:
        outcome.succeed()
    outcome.time += hold
