"""Turns the totals in successive reports into the rates that are plotted. It lives as long as the process."""

from collections import deque
from dataclasses import dataclass

from dashboard.model.values import Shown
from reconcilers.runtime.process import clock
from reconcilers.runtime.process.replicas import Replica
from reconcilers.runtime.process.reports import State

STEP_SECONDS = 10
STEPS = 90
# Two reports that are further apart than this have an outage between them, about which they tell nothing.
_MAX_GAP_SECONDS = 20


class Sample(Shown, frozen=True):
    """Ten seconds of a controller's work, where it runs. `time` is their start, in Unix seconds."""

    time: int
    reconciles_per_second: float
    errors_per_second: float
    mean_seconds: float
    queue_depth: int


@dataclass
class _Step:
    time: int
    # The time that its reports cover, by the reporter's own clock. They do not arrive in step with ours.
    covered: float = 0
    reconciles: int = 0
    errors: int = 0
    seconds: float = 0
    queue_depth: int = 0


class History:
    def __init__(self) -> None:
        self._steps: dict[str, deque[_Step]] = {}

    def record(self, before: Replica, after: Replica, now: float) -> None:
        """Two successive reports of one replica."""
        covered = clock.seconds_since(before.renewed) - clock.seconds_since(after.renewed)
        earlier = {each.name: each for each in before.report.controllers}
        time = int(now // STEP_SECONDS * STEP_SECONDS)
        for report in after.report.controllers if 0 < covered < _MAX_GAP_SECONDS else ():
            if report.state is not State.RUNNING or (old := earlier.get(report.name)) is None:
                continue
            steps = self._steps.setdefault(report.name, deque(maxlen=STEPS))
            if not steps or steps[-1].time != time:
                steps.append(_Step(time))
            step = steps[-1]
            step.covered += covered
            step.reconciles += max(0, report.reconciles - old.reconciles)
            step.errors += max(0, report.errors - old.errors)
            step.seconds += max(0, report.seconds - old.seconds)
            step.queue_depth = max(step.queue_depth, report.queue_depth)

    def samples(self, controller: str, now: float) -> list[Sample]:
        return [
            Sample(
                each.time,
                round(each.reconciles / each.covered, 3),
                round(each.errors / each.covered, 3),
                round(each.seconds / each.reconciles, 6) if each.reconciles else 0,
                each.queue_depth,
            )
            for each in self._steps.get(controller, ())
            if each.time > now - STEPS * STEP_SECONDS
        ]
