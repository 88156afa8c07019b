"""Pure: what follows a failed delivery."""

import base64
from contextlib import suppress

from dataplane.cloudevents.event import Event
from dataplane.cloudevents.messages import Attempts
from dataplane.delivery.result import Answer
from reconcilers.eventing.targets.model import Delivery
from reconcilers.runtime.process.masking import mask_credentials

LONGEST_WAIT = 600
DEFAULT_TIMEOUT = 600
_RETRY_FOR_SECONDS = 7 * 86400
# A message must come up again well before its queue's seven days are over.
_LONGEST_RETRY_AFTER = 6 * 86400
# For retries that no count ends, whatever the delay says.
_SHORTEST_ENDLESS_WAIT = 0.1


def next_attempt(delivery: Delivery, attempts: Attempts, answer: Answer, now: float) -> Attempts | None:
    """None if the subscriber gets no further attempt."""
    if answer.loops or (answer.status not in (0, 404, 408, 409, 429) and not 500 <= answer.status < 600):
        return None
    retry = attempts.made + 1
    if delivery.retry is None:
        if now - attempts.first_seen >= _RETRY_FOR_SECONDS:
            return None
    elif retry > delivery.retry:
        return None
    wait = _wait(delivery, retry, answer, endless=delivery.retry is None)
    return Attempts(attempts.first_seen, retry, now + wait)


def sink_will_never_take(answer: Answer) -> bool:
    """Whether the sink's refusal is about this letter, so that mending the sink would not help."""
    return answer.loops or answer.status in (413, 431)


def next_sink_attempt(delivery: Delivery, attempts: Attempts, answer: Answer, now: float) -> Attempts:
    retry = attempts.on_sink + 1
    wait = _wait(delivery, retry, answer, endless=True)
    return Attempts(attempts.first_seen, attempts.made, now + wait, retry)


def dead_letter(event: Event, destination: str, answer: Answer) -> Event:
    """With no answer, the code is 500, as Knative has it, and the data says what happened."""
    refused = answer.status >= 300
    return event.extended(
        knativeerrordest=mask_credentials(destination).encode()[:1024].decode(errors="ignore"),
        knativeerrorcode=str(answer.status if refused else 500),
        knativeerrordata=base64.b64encode((answer.body if refused else answer.error.encode())[:768]).decode(),
    )


def answer_in(letter: Event) -> Answer:
    """The subscriber's last answer, as far as `dead_letter` recorded it."""
    with suppress(KeyError, ValueError):
        status = int(letter.attributes["knativeerrorcode"][:3])
        return Answer(status, f"HTTP {status}", base64.b64decode(letter.attributes["knativeerrordata"]))
    return Answer(error="it was given up")


def _wait(delivery: Delivery, retry: int, answer: Answer, endless: bool) -> float:
    """The first retry waits `backoffDelay` under either policy."""
    delay = max(delivery.backoff_seconds, _SHORTEST_ENDLESS_WAIT if endless else 0)
    grown = delay * (retry if delivery.linear else 2.0 ** min(retry - 1, 40))
    cap = LONGEST_WAIT if delivery.retry_after_max_seconds is None else delivery.retry_after_max_seconds
    return max(min(grown, LONGEST_WAIT), min(answer.retry_after, cap, _LONGEST_RETRY_AFTER))
