"""The Trigger or Broker that the command names: its queues, and the Event that says what the user did to it."""

import secrets
from dataclasses import dataclass

import msgspec

from reconcilers.eventing.queues.specs import dead_letter_queue_id, queue_id
from reconcilers.eventing.types import Broker, Trigger, broker_of
from reconcilers.kube.client import Client
from reconcilers.kube.core import Event
from reconcilers.kube.errors import ConfigurationError
from reconcilers.kube.objects import Key
from reconcilers.runtime.process import clock
from reconcilers.runtime.sdk.gates import FlagError


@dataclass(frozen=True)
class Subject:
    broker: Broker
    # None for all the letters of the Broker.
    trigger: Trigger | None

    def __str__(self) -> str:
        named = self.trigger or self.broker
        return f"{named.KIND.name} {named.key}"

    @property
    def dead_letter_queue(self) -> str:
        return dead_letter_queue_id(queue_id(self.broker))


def parse_reference(text: str) -> tuple[str, str]:
    """`trigger` or `broker`, and the name."""
    typed, _, name = text.partition("/")
    kind = typed.lower().removesuffix(".eventing.knative.dev").removesuffix("s")
    if kind not in ("trigger", "broker") or not name or "/" in name:
        raise FlagError(f"{text!r}: write trigger/NAME, or broker/NAME for the letters of all its Triggers")
    return kind, name


async def find_subject(client: Client, kind: str, key: Key) -> Subject:
    trigger = await client.get(Trigger, key) if kind == "trigger" else None
    if kind == "trigger" and trigger is None:
        raise ConfigurationError(
            f"there is no Trigger {key}; the dead letters of a deleted Trigger are listed under broker/NAME"
        )
    broker_key = broker_of(trigger) if trigger else key
    broker = await client.get(Broker, broker_key)
    if broker is None or not broker.ours:
        raise ConfigurationError(f"there is no Broker {broker_key} of class googlecloud")
    return Subject(broker, trigger)


async def replay_topics(client: Client, subject: Subject) -> dict[str, str]:
    """Where each Trigger's letters go. A letter of no Trigger was never matched, and goes back to the Broker."""
    broker, triggers = subject.broker, [subject.trigger] if subject.trigger else []
    if not triggers:
        listed, _ = await client.list(Trigger, broker.metadata.namespace)
        triggers = [each for each in listed if broker_of(each) == broker.key]
    # What is published to a topic that has no subscription is lost.
    owners: list[Broker | Trigger] = [*triggers, *([] if subject.trigger else [broker])]
    topics = {
        each.metadata.name if isinstance(each, Trigger) else "": queue_id(each)
        for each in owners
        if each.status.is_true("SubscriptionReady") and not each.deleting
    }
    if subject.trigger and not topics:
        raise ConfigurationError(f"{subject} has no queue to replay into; see `pilothouse why`")
    return topics


async def record(client: Client, subject: Subject, reason: str, what: str) -> None:
    """Raises ApiError."""
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    answer = await client.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", body=review)
    user = msgspec.json.decode(answer)["status"]["userInfo"].get("username", "an unnamed user")
    named, now = subject.trigger or subject.broker, clock.timestamp()
    namespace, name = named.key
    body = {
        "involvedObject": {
            "apiVersion": named.KIND.api_version,
            "kind": named.KIND.name,
            "namespace": namespace,
            "name": name,
            "uid": named.metadata.uid,
        },
        "type": "Normal",
        "reason": reason,
        "message": f"{user} {what}",
        "count": 1,
        "firstTimestamp": now,
        "lastTimestamp": now,
        "source": {"component": "pilothouse-events"},
    }
    await client.create(Event, Key(namespace, f"{name[:200].rstrip('.-')}.{secrets.token_hex(8)}"), body)
