"""Pure: what came of an attempt, and what follows a failed one. The numbers here are the delivery contract's."""

import base64
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from dataplane.cloudevents.event import Event
from dataplane.cloudevents.messages import Attempts
from dataplane.limits.tuning import DAY
from reconcilers.eventing.targets.model import Delivery
from reconcilers.runtime.process.masking import mask_credentials

MAX_WAIT = 600
DEFAULT_TIMEOUT = 600
# As base64, this is the 1,024 characters that an attribute can hold.
ERROR_BODY_BYTES = 768
_RETRY_FOR_SECONDS = 7 * DAY
_MAX_RETRY_AFTER = 6 * DAY
# For retries that no count ends, whatever the delay says.
_MIN_ENDLESS_WAIT = 0.1


class DeliveryResult(msgspec.Struct, frozen=True, gc=False):
    # 0 if there was no usable answer.
    status: int = 0
    # Empty after a success.
    error: str = ""
    # The start of a refusal's body.
    body: bytes = b""
    retry_after: float = 0
    # The event, or its reply, was not published because it is part of a loop.
    loops: bool = False


class Interrupted(Exception):
    """The attempt was cut off or never made, through no fault of the destination. It does not count."""


class Postponed(Interrupted):
    """The attempt cannot be made for now. The message says why."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


def next_attempt(
    delivery: Delivery, attempts: Attempts, result: DeliveryResult, now: float
) -> Attempts | None:
    """None if the subscriber gets no further attempt."""
    if result.loops or (result.status not in (0, 404, 408, 409, 429) and not 500 <= result.status < 600):
        return None
    # The time that an event spent parked is not taken from its week of retries.
    retry, first_seen = attempts.made + 1, attempts.first_seen if attempts.made else int(now)
    if now - first_seen >= _RETRY_FOR_SECONDS if delivery.retry is None else retry > delivery.retry:
        return None
    wait = _wait(delivery, retry, result, endless=delivery.retry is None)
    return Attempts(first_seen, retry, now + wait, key=attempts.key)


def sink_will_never_take(result: DeliveryResult) -> bool:
    """Whether the sink's refusal is about this letter, so that mending the sink would not help."""
    return result.loops or result.status in (413, 431)


def next_sink_attempt(delivery: Delivery, attempts: Attempts, result: DeliveryResult, now: float) -> Attempts:
    retry = attempts.on_sink + 1
    return replace(attempts, not_before=now + _wait(delivery, retry, result, endless=True), on_sink=retry)


def dead_letter(event: Event, destination: str, result: DeliveryResult) -> Event:
    """With no answer, the code is 500, as Knative has it, and the data says what happened."""
    refused = result.status >= 300
    data = result.body if refused else result.error.encode()
    return event.extended(
        knativeerrordest=mask_credentials(destination).encode()[:1024].decode(errors="ignore"),
        knativeerrorcode=str(result.status if refused else 500),
        knativeerrordata=base64.b64encode(data[:ERROR_BODY_BYTES]).decode(),
    )


def result_in(letter: Event) -> DeliveryResult:
    """The subscriber's last answer, as far as `dead_letter` recorded it."""
    with suppress(KeyError, ValueError):
        status = int(letter.attributes["knativeerrorcode"][:3])
        return DeliveryResult(
            status, f"HTTP {status}", base64.b64decode(letter.attributes["knativeerrordata"])
        )
    return DeliveryResult(error="it was given up")


def _wait(delivery: Delivery, retry: int, result: DeliveryResult, endless: bool) -> float:
    """The first retry waits `backoffDelay` under either policy."""
    delay = max(delivery.backoff_seconds, _MIN_ENDLESS_WAIT if endless else 0)
    grown = delay * (retry if delivery.linear else 2.0 ** min(retry - 1, 40))
    cap = MAX_WAIT if delivery.retry_after_max_seconds is None else delivery.retry_after_max_seconds
    return max(min(grown, MAX_WAIT), min(result.retry_after, cap, _MAX_RETRY_AFTER))
