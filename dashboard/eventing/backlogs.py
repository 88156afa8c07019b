"""What waits in each queue of one namespace, as the leading manager last read it from Cloud Monitoring."""

from datetime import UTC, datetime
from urllib.parse import urlencode

from dashboard.model.access import Viewer
from dashboard.model.values import Shown
from reconcilers.eventing.broker import BROKER
from reconcilers.eventing.reports.backlogs import BACKLOGS, BacklogReport, QueueRole


class Backlog(Shown, frozen=True):
    """`events` is null while it is not known, and `problem` then says why. Both figures are as of `sampled`."""

    events: int | None
    oldest_seconds: int | None
    sampled: str
    problem: str


class Backlogs:
    def __init__(self, report: BacklogReport) -> None:
        self._problem = report.problem or "Cloud Monitoring has no recent sample of this queue"
        self._by_queue = {(each.name, each.queue): each for each in report.queues}

    def of(self, name: str, queue: QueueRole) -> Backlog:
        if (found := self._by_queue.get((name, queue))) is None:
            return Backlog(None, None, "", self._problem)
        sampled = datetime.fromtimestamp(found.sampled, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        return Backlog(found.events, found.oldest_seconds, sampled, "")


async def backlog_report(viewer: Viewer, namespace: str) -> BacklogReport | None:
    model, path = viewer.model, f"shared/{BACKLOGS}?{urlencode({'namespace': namespace})}"
    acting = model.fleet().acting(BROKER.name)
    return await model.details.get(acting.replica, path, BacklogReport) if acting else None


async def backlogs_in(viewer: Viewer, namespace: str) -> Backlogs:
    model, report = viewer.model, await backlog_report(viewer, namespace)
    report = report or BacklogReport(problem="the manager, which reads it, does not answer")
    # The same answer serves many requests, and may list ten thousand queues.
    return model.shared(("backlogs", id(report)), lambda: (report, Backlogs(report)))[1]
