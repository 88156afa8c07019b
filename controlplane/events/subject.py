"""What the command names: whose letters in which queue, where a replay puts them, and where its Events go."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import msgspec

from reconcilers.eventing.channels.admission import names_of
from reconcilers.eventing.deadletters.letters import letter_owner
from reconcilers.eventing.feature import SOURCES
from reconcilers.eventing.queues import specs
from reconcilers.eventing.queues.admin import PubSubAdmin, is_ours
from reconcilers.eventing.queues.index import QueueIndex, described
from reconcilers.eventing.queues.sweeper import tell_namespace
from reconcilers.eventing.reports.backlogs import KeptQueue, kept_among
from reconcilers.eventing.types import SUBSCRIBER, Broker, Channel, Trigger, broker_of
from reconcilers.kube.client import Client
from reconcilers.kube.core import Namespace
from reconcilers.kube.errors import ApiError, ConfigurationError, Forbidden
from reconcilers.kube.objects import Key, Object
from reconcilers.runtime.process.clock import micro_timestamp
from reconcilers.runtime.sdk.descriptor import RECONCILE_NOW
from reconcilers.runtime.sdk.events import leave_event
from reconcilers.runtime.sdk.gates import FlagError

COMPONENT = "pilothouse-events"
_TYPES: tuple[type[Object], ...] = (Trigger, Broker, Channel, *(source.kind for source in SOURCES))
_KINDS = {each.KIND.name.lower(): each for each in _TYPES}


@dataclass(frozen=True)
class Subject:
    name: str
    queue: str
    # None for all that the queue holds.
    owner: str | None
    # Where a replay puts each owner's letters. None is for all, and leaves them as they are.
    topics: dict[str | None, str]
    # Stores an Event, from its reason and its message.
    record: Callable[[str, str], Awaitable[None]]
    obj: Object | None = None

    @property
    def owner_kind(self) -> str:
        return SUBSCRIBER if isinstance(self.obj, Channel) else Trigger.KIND.name

    @property
    def noun(self) -> str:
        return "dead letter" if specs.holds_dead_letters(self.queue) else "event"


def parse_reference(text: str) -> tuple[str, str]:
    """The kind in lower case, and the name."""
    typed, _, name = text.partition("/")
    kind = typed.lower().partition(".")[0].removesuffix("s")
    if kind not in (*_KINDS, "queue") or not name or "/" in name:
        raise FlagError(
            f"{text!r}: write trigger/NAME, broker/NAME for the letters of all its Triggers, "
            "channel/NAME, a source such as pingsource/NAME, or queue/ID for a kept queue"
        )
    return kind, name


async def find_subject(
    client: Client, admin: PubSubAdmin, kind: str, key: Key, trigger: str | None
) -> Subject:
    """`trigger` narrows an inlet's letters to those of one Trigger or subscriber, which may be deleted."""
    if kind == "queue":
        return await _kept_queue(client, admin, key.name)
    obj = await client.get(_KINDS[kind], key)
    if kind in ("trigger", "broker"):
        return await _of_broker(client, kind, key, obj, trigger)
    if kind == "channel":
        return await _of_channel(client, admin, key, obj, trigger)
    return await _of_source(client, admin, _KINDS[kind], key, obj)


async def kept_queues(client: Client, admin: PubSubAdmin, namespace: str) -> tuple[KeptQueue, ...]:
    """Of this cluster, if the user may learn its uid. An empty `namespace` means all."""
    index, cluster = await _index(admin), ""
    with suppress(Forbidden):
        kube_system = await client.get(Namespace, Key("", "kube-system"))
        cluster = kube_system.metadata.uid if kube_system else ""
    queues = index.in_namespace(namespace) if namespace else index
    return kept_among(each for each in queues if cluster in ("", each.cluster))


async def have_recounted(client: Client, subject: Subject) -> None:
    """For a user who may not annotate the object, the manager notices within ten minutes."""
    if obj := subject.obj:
        with suppress(ApiError):
            await client.patch(
                type(obj), obj.key, {"metadata": {"annotations": {RECONCILE_NOW: micro_timestamp()}}}
            )


async def user_name(client: Client) -> str:
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    answer = await client.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", body=review)
    return str(msgspec.json.decode(answer)["status"]["userInfo"].get("username", "an unnamed user"))


async def _of_broker(client: Client, kind: str, key: Key, obj: Object | None, only: str | None) -> Subject:
    if kind == "trigger" and obj is None:
        raise ConfigurationError(
            f"there is no Trigger {key}; for the dead letters of a deleted one, write broker/NAME --trigger {key.name}"
        )
    broker_key = broker_of(obj) if isinstance(obj, Trigger) else key
    broker = obj if isinstance(obj, Broker) else await client.get(Broker, broker_key)
    if obj is None or broker is None or not broker.ours:
        raise ConfigurationError(
            f"there is no Broker {broker_key} that Pilothouse serves; see `pilothouse events kept`"
        )
    owners: list[Broker | Trigger] = [obj] if isinstance(obj, Trigger) else [broker]
    if obj is broker:
        with suppress(Forbidden):
            owners += [
                each for each in (await client.list(Trigger, key.namespace))[0] if broker_of(each) == key
            ]
    # What is published to a topic that has no subscription is lost.
    ready = [each for each in owners if each.status.is_true("SubscriptionReady") and not each.deleting]
    return Subject(
        f"{obj.KIND.name} {key}",
        specs.dead_letter_queue_id(broker),
        key.name if kind == "trigger" else only,
        {letter_owner(each): specs.queue_id(each) for each in ready},
        partial(leave_event, client, obj, component=COMPONENT),
        obj,
    )


async def _of_channel(
    client: Client, admin: PubSubAdmin, key: Key, obj: Object | None, only: str | None
) -> Subject:
    """As a source's, its queues are found by their labels."""
    if not isinstance(obj, Channel):
        raise ConfigurationError(f"there is no Channel {key}; see `pilothouse events kept`")
    index, names = await _index(admin), names_of(obj)

    def in_use(spec: specs.QueueSpec) -> str:
        return next((each.id for each in index.held_by(spec) if not each.until), "")

    # A letter from before its subscriber had a name goes by the uid.
    queues = {"": specs.inlet_queue(obj)} | {
        owner: specs.subscriber_queue(obj, uid, name) for uid, name in names.items() for owner in (uid, name)
    }
    return Subject(
        f"Channel {key}",
        in_use(specs.dead_letter_queue(obj)) or specs.dead_letter_queue(obj).own_id,
        only,
        {owner: id for owner, spec in queues.items() if (id := in_use(spec))},
        partial(leave_event, client, obj, component=COMPONENT),
        obj,
    )


async def _of_source(
    client: Client, admin: PubSubAdmin, kind: type[Object], key: Key, obj: Object | None
) -> Subject:
    """A source's status has no room for its queues, so they are found by their labels."""
    index, name, owner = await _index(admin), f"{kind.KIND.name} {key}", f"{kind.KIND.name}/{key.name}"
    own = [each for each in (index.held_by(specs.retry_queue(obj)) if obj else ()) if not each.until]
    shared = index.named_like(specs.sources_dead_letter_queue(key.namespace))
    shared = [each for each in shared if not each.until and (not own or each.owner == own[0].namespace_uid)]
    if len(shared) != 1:
        raise ConfigurationError(
            f"cannot tell which queue has the dead letters of {name}; see `pilothouse events kept`"
        )
    if obj is None:
        return Subject(
            name,
            shared[0].id,
            owner,
            {},
            partial(tell_namespace, client, key.namespace, component=COMPONENT),
        )
    topics: dict[str | None, str] = {owner: own[0].id} if own else {}
    return Subject(
        name, shared[0].id, owner, topics, partial(leave_event, client, obj, component=COMPONENT), obj
    )


async def _kept_queue(client: Client, admin: PubSubAdmin, id: str) -> Subject:
    index = await _index(admin)
    if (queue := index.get(id)) is None or not queue.until:
        raise ConfigurationError(f"{id} is no kept queue; `pilothouse events kept` lists those")
    heirs = [
        each.id
        for each in index.others_like(queue)
        if each.cluster == queue.cluster and not each.until and not each.topic
    ]

    async def record(reason: str, message: str) -> None:
        await tell_namespace(
            client, specs.namespace_in(id), reason, f"{message} of the kept queue {id}", COMPONENT
        )

    return Subject(f"the kept queue {id}", id, None, {None: heirs[0]} if heirs else {}, record)


async def _index(admin: PubSubAdmin) -> QueueIndex:
    index = QueueIndex()
    async for each in admin.subscriptions():
        if is_ours(each.id):
            index.put(described(each))
    return index
