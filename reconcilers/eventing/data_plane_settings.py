"""The settings of the data plane."""

from typing import Any

from reconcilers.api import Setting, parse_bool, parse_count, parse_list


def _mebibytes(text: str) -> int:
    if parse_count(text) < 128:
        raise ValueError("write 128 or more")
    return int(text) << 20


def _numbers(text: str) -> dict[str, float]:
    pairs = (each.partition("=") for each in parse_list(text))
    try:
        return {name: int(number) if number.isdecimal() else float(number) for name, _, number in pairs}
    except ValueError:
        raise ValueError("write GROUP.FIELD=NUMBER, with commas between several") from None


TUNING = Setting(
    "PILOTHOUSE_BROKER_TUNING",
    "",
    "For tests: other values for the numbers in `dataplane/limits/tuning.py`, whose names may change in any release.",
    _numbers,
)
ALLOW_LOOPBACK = Setting(
    "PILOTHOUSE_ALLOW_LOOPBACK",
    "false",
    "Whether events may be sent to loopback addresses, and taken from them.",
    parse_bool,
)
REQUIRE_TOKEN = Setting(
    "PILOTHOUSE_BROKER_REQUIRE_TOKEN",
    "false",
    "Whether a sender must show a token. Otherwise it may also be known by its pod's address.",
    parse_bool,
)
BUFFER = Setting(
    "PILOTHOUSE_BROKER_BUFFER_MIB",
    "256",
    "The MiB of events that a replica holds: a quarter each for ingress, fanout and retries, "
    "and an eighth each for slow targets' retries and for ordered events.",
    _mebibytes,
)
DRAIN_SECONDS = Setting(
    "PILOTHOUSE_BROKER_DRAIN_SECONDS",
    "15",
    "How long deliveries in flight get to finish after SIGTERM.",
    parse_count,
)
REPLY_BUDGET = Setting(
    "PILOTHOUSE_BROKER_REPLY_BUDGET",
    "5000",
    "How many replies that descend from one event a replica publishes. 0 lifts the budget.",
    parse_count,
)
RAW_FILTERS = Setting(
    "PILOTHOUSE_BROKER_RAW_FILTERS",
    "false",
    "Whether filters see `ce-` headers only as they were sent, and never percent-decoded, as Knative's do.",
    parse_bool,
)

SETTINGS: tuple[Setting[Any], ...] = (
    ALLOW_LOOPBACK,
    REQUIRE_TOKEN,
    BUFFER,
    DRAIN_SECONDS,
    REPLY_BUDGET,
    RAW_FILTERS,
    TUNING,
)
