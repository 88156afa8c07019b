"""Knows whether the topics that `pubsub://` sinks name exist. They are the user's own, so we only look."""

from collections.abc import Callable, Mapping

from reconcilers.api import Context
from reconcilers.cloud.errors import Missing, PubSubError
from reconcilers.eventing.queues.admin import PubSubAdmin


class SinkTopics:
    """Each topic costs one call. From then on, the provisioner's lists keep the answer current."""

    def __init__(self, admin: PubSubAdmin) -> None:
        self._admin = admin
        self._exists: dict[str, bool] = {}
        # For each object with such a sink, by uid: the topic, and how to start another pass.
        self._users: dict[str, tuple[str, Callable[[], None]]] = {}

    async def is_missing(self, ctx: Context, topic: str) -> bool:
        """True only if the topic is known not to exist. Give an empty `topic` for an object with no such sink."""
        if not topic:
            self.forget(ctx.object.metadata.uid)
            return False
        self._users[ctx.object.metadata.uid] = (topic, ctx.waker())
        if topic not in self._exists or ctx.requested:
            try:
                await self._admin.get_topic(topic)
                self._exists[topic] = True
            except PubSubError as error:
                self._exists[topic] = not isinstance(error, Missing)
        return not self._exists[topic]

    def forget(self, uid: str) -> None:
        self._users.pop(uid, None)

    def wanted(self) -> set[str]:
        return {topic for topic, _ in self._users.values()}

    def take(self, listed: Mapping[str, bool]) -> None:
        """Whether a list has shown each of the topics that were wanted when it began."""
        for topic, wake in self._users.values():
            if topic in listed and listed[topic] != self._exists.get(topic):
                wake()
        wanted = self.wanted()
        self._exists = {
            topic: exists for topic, exists in {**self._exists, **listed}.items() if topic in wanted
        }
