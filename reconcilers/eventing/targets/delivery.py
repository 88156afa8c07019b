"""Pure: what a delivery spec means once its defaults are filled in."""

from datetime import timedelta
from functools import lru_cache

import isodate

from reconcilers.eventing.targets.model import Delivery
from reconcilers.eventing.types import DeliverySpec, Endpoint

DEFAULT_BACKOFF_DELAY = "PT1S"
DEFAULT_BACKOFF_POLICY = "exponential"
_LONGEST_TEXT = 64


@lru_cache(maxsize=256)
def duration_seconds(text: str) -> float | None:
    """None unless it is an ISO 8601 duration of a fixed length, which months and years do not have."""
    try:
        duration = isodate.parse_duration(text) if len(text) <= _LONGEST_TEXT else None
    except (ValueError, OverflowError):
        return None
    return duration.total_seconds() if isinstance(duration, timedelta) and not text.endswith("T") else None


def delivery_for(spec: DeliverySpec | None, dead_letter: Endpoint | None = None) -> Delivery:
    if spec is None:
        return Delivery()
    return Delivery(
        retry=spec.retry,
        linear=spec.backoff_policy == "linear",
        backoff_seconds=duration_seconds(spec.backoff_delay or DEFAULT_BACKOFF_DELAY) or 0.0,
        timeout_seconds=duration_seconds(spec.timeout) or 0.0,
        dead_letter_address=dead_letter.url if dead_letter else "",
        dead_letter_ca_certs=dead_letter.ca_certs if dead_letter else "",
        dead_letter_audience=dead_letter.audience if dead_letter else "",
        dead_letter_networks=dead_letter.networks if dead_letter else (),
        structured=spec.format == "json",
        retry_after_max_seconds=duration_seconds(spec.retry_after_max) if spec.retry_after_max else None,
    )
