"""The topics that sources read and `pubsub://` sinks name: who may use them, and whether they exist. We only look."""

from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase

from reconcilers.api import Context, Failed
from reconcilers.cloud.errors import PubSubError
from reconcilers.eventing.parts import uid_in
from reconcilers.eventing.queues.admin import PubSubAdmin, Topic
from reconcilers.eventing.settings import TopicRule

TOPIC_NOT_ALLOWED, TOPIC_GIVEN = "TopicNotAllowed", "TopicGiven"
# On a topic: the namespace that may use it without a rule.
NAMESPACE_LABEL = "pilothouse-namespace"


def is_granted(
    rules: Iterable[TopicRule] | None, namespace: str, project: str, topic: str, own_project: str
) -> bool:
    return any(
        fits(namespace, rule.namespaces)
        and fits(project, rule.projects or (own_project,))
        and fits(topic, rule.topics)
        for rule in rules or ()
    )


def rule_for(namespace: str, project: str, topic: str, own_project: str) -> TopicRule:
    return TopicRule((namespace,), (topic,), () if project == own_project else (project,))


def refusal(verb: str, topic: str, namespace: str, grant_command: str) -> str:
    return (
        f"This namespace may not {verb} {topic}. An admin can label the topic {NAMESPACE_LABEL}={namespace}, "
        f"or run: {grant_command}"
    )


class UserTopics:
    """Each topic of our project costs one call. From then on, the provisioner's lists keep the answer current."""

    def __init__(self, admin: PubSubAdmin) -> None:
        self._admin = admin
        # The value of NAMESPACE_LABEL, or None if the topic does not exist.
        self._given_to: dict[str, str | None] = {}
        # For each object, by uid: its topics by their use, and how to start another pass.
        self._users: dict[str, tuple[dict[str, str], Callable[[], None]]] = {}

    async def given_to(self, ctx: Context, use: str, topic: str) -> str | None:
        """The namespace in the topic's label, or "". None if the topic is missing. Raises Failed if it cannot tell."""
        self._users.setdefault(uid_in(ctx), ({}, ctx.waker()))[0][use] = topic
        if topic not in self._given_to or "/" in topic or ctx.requested or ctx.changed:
            try:
                self._given_to[topic] = _label(await self._admin.get_topic(topic))
            except PubSubError as error:
                if error.code in ("NOT_FOUND", "PERMISSION_DENIED"):
                    self._given_to[topic] = None if error.code == "NOT_FOUND" else ""
                elif topic not in self._given_to:
                    raise Failed("TopicVerificationFailed", str(error), "Unknown") from error
        return self._given_to[topic]

    def forget(self, uid: str) -> None:
        self._users.pop(uid, None)

    def wanted(self) -> set[str]:
        return {topic for topics, _ in self._users.values() for topic in topics.values()}

    def take(self, listed: Mapping[str, Topic | None]) -> None:
        """What a list has shown of each of the topics that were wanted when it began."""
        now = {id: _label(topic) if topic else None for id, topic in listed.items() if "/" not in id}
        for topics, wake in self._users.values():
            if any(each in now and now[each] != self._given_to.get(each) for each in topics.values()):
                wake()
        wanted = self.wanted()
        self._given_to = {id: each for id, each in {**self._given_to, **now}.items() if id in wanted}


def _label(topic: Topic) -> str:
    return topic.labels.get(NAMESPACE_LABEL, "")


def fits(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, each) for each in patterns)
