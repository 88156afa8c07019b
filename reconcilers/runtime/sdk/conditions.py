"""Pure rules for condition lists: the roll-up into `Ready`, and when a transition time moves."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from reconcilers.kube.objects import Condition, ConditionStatus
from reconcilers.runtime.process.masking import mask_text

# The condition that sums up an object's steps.
READY = "Ready"
# The reason of a step that did not run, because an earlier step failed.
NOT_CHECKED = "NotChecked"
AS_EXPECTED = "AsExpected"
MAX_MESSAGE = 2000


def condition(type: str, status: ConditionStatus, reason: str = "", message: str = "") -> Condition:
    message = mask_text(message)
    if len(message) > MAX_MESSAGE:
        message = message[: MAX_MESSAGE - 1] + "…"
    return Condition(type, status, reason, message)


def good_status(operator_type: str) -> ConditionStatus:
    """On the ControlPlane, only the types that end in `Available` are good when True."""
    return "True" if operator_type.endswith("Available") else "False"


def roll_up(dependents: Iterable[Condition]) -> Condition:
    """`Ready` for these conditions. It copies the first False one, else the first Unknown one. Else it is True."""
    wrong = [each for each in dependents if each.status != "True"]
    if not wrong:
        return Condition(READY, "True")
    worst = min(wrong, key=lambda each: (each.status != "False", each.reason == NOT_CHECKED))
    return Condition(READY, worst.status, worst.reason, worst.message)


def merge(stored: Iterable[Condition], wanted: Mapping[str, Condition], now: str) -> tuple[Condition, ...]:
    """`wanted` laid over `stored`, sorted by type. A transition time moves only when the status does."""
    merged = {each.type: each for each in stored}
    for type, new in wanted.items():
        old = merged.get(type)
        since = old.last_transition_time if old is not None and old.status == new.status else ""
        merged[type] = replace(new, last_transition_time=since or now)
    return tuple(merged[type] for type in sorted(merged))
