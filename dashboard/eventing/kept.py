"""The queues that deleted Brokers, Triggers and sources have left, as the leading manager knows them."""

from dashboard.answers.paging import Namespace, Page, Paged, page
from dashboard.eventing.backlogs import Backlog, Backlogs, backlog_report
from dashboard.model.access import Viewer
from dashboard.model.values import Refusal, Shown
from dashboard.web.pages.screens import Screen, link
from reconcilers.eventing.queues.specs import namespace_in
from reconcilers.eventing.reports import backlogs as wire
from reconcilers.eventing.types import Trigger
from reconcilers.runtime.process.clock import timestamp


class KeptQuery(Paged, frozen=True):
    namespace: Namespace = ""


class KeptQueue(Shown, frozen=True):
    """`of` is the plural of the object's kind, or `dead_letters`. Unless `retained`, it goes as soon as it is empty."""

    id: str
    namespace: str
    of: str
    name: str
    until: str
    retained: bool
    backlog: Backlog


async def list_kept_queues(viewer: Viewer, query: KeptQuery) -> Page[KeptQueue]:
    """List the queues of deleted objects, in the namespaces where you may list Triggers."""
    if (report := await backlog_report(viewer, query.namespace)) is None:
        raise Refusal(502, "the manager does not answer; `pilothouse events kept` needs none")
    allowed = await viewer.listable(Trigger.KIND, {namespace_in(each.id) for each in report.kept})
    backlogs = Backlogs(report)

    def visible(queue: wire.KeptQueue) -> bool:
        # A namespace that was made again under the same name may be another tenant's.
        return allowed is None or (namespace_in(queue.id) in allowed and queue.same_namespace)

    def show(queue: wire.KeptQueue) -> KeptQueue:
        until, backlog = timestamp(queue.until), backlogs.of(queue.id, "kept")
        return KeptQueue(
            queue.id, namespace_in(queue.id), queue.resource, queue.name, until, queue.retained, backlog
        )

    rows = (each for each in report.kept if each.id > query.after and visible(each))
    return page(query, rows, lambda each: each.id, show)


async def kept_screen(viewer: Viewer, query: KeptQuery) -> Screen:
    screen = {"title": "Kept queues", "query": query, "first": link(query, after="")}
    try:
        return {**screen, "page": await list_kept_queues(viewer, query)}
    except Refusal as refusal:
        if refusal.status != 502:
            raise
        return {**screen, "problem": str(refusal)}
