"""Keeps the Channels' entries in the targets-config in step with the objects, and remembers their subscribers."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from reconcilers.api import Environment, Informer, Key, Status, Superseded
from reconcilers.eventing.deadletters.census import dead_letter_census
from reconcilers.eventing.queues.provisioner import provisioner
from reconcilers.eventing.reports.backlogs import backlogs
from reconcilers.eventing.reports.delivery_health import delivery_health
from reconcilers.eventing.routing import routing
from reconcilers.eventing.types import Channel, key_of, split_inlet_key


class Remembered(NamedTuple):
    """Of a subscriber: what its queue is made from, and all its conditions, for which the status has no room."""

    uid: str
    name: str
    status: Status


class ChannelRoutes:
    def __init__(self, env: Environment, channels: Informer[Channel]) -> None:
        self._env = env
        self._channels = channels
        self._config = env.use(routing)
        # By the Channel's uid and then by `subscriber_id`.
        self._subscribers: dict[str, dict[str, Remembered]] = {}

    def require_current(self, channel: Channel) -> None:
        current = self._channels.get(channel.key)
        if current is None or not current.live or current.metadata.uid != channel.metadata.uid:
            raise Superseded

    def subscribers(self, channel: Channel) -> dict[str, Remembered]:
        return self._subscribers.setdefault(channel.metadata.uid, {})

    def forget_subscribers(self, channel: Channel, *, but: set[str]) -> None:
        known = self.subscribers(channel)
        for id in known.keys() - but:
            del known[id]
            self._forget(id)

    def stand_down(self) -> None:
        for inlet in self._routed():
            self._config.drop_inlet(inlet)

    async def remove_leftovers(self) -> None:
        """The entries of Channels that were deleted while no manager ran."""
        for inlet, key in self._routed().items():
            channel = self._channels.get(key) or await self._env.client.get(Channel, key)
            if channel is None or self._config.header(channel) is None:
                self._config.drop_inlet(inlet)

    def channel_changed(self, old: Channel | None, new: Channel | None) -> None:
        if old is not None and (new is None or new.metadata.uid != old.metadata.uid):
            self._config.drop_inlet(key_of(old))
            self.forget(old)

    def forget(self, channel: Channel) -> None:
        for id in (channel.metadata.uid, *self._subscribers.pop(channel.metadata.uid, ())):
            self._forget(id)

    def _forget(self, id: str) -> None:
        for each in (provisioner, delivery_health, dead_letter_census, backlogs):
            self._env.use(each).forget(id)  # type: ignore[attr-defined]

    def _routed(self) -> dict[str, Key]:
        """The Channels of our namespaces, by their keys in the targets-config."""
        keys = {inlet: Key(*split_inlet_key(inlet)[1:]) for inlet in self._config.writer.channel_keys()}
        ours = self._env.cache.namespaces
        return {inlet: key for inlet, key in keys.items() if not ours or key.namespace in ours}


@asynccontextmanager
async def channel_routes(env: Environment) -> AsyncIterator[ChannelRoutes]:
    with env.cache.watch(Channel) as channels:
        routes = ChannelRoutes(env, channels)
        unsubscribe = channels.subscribe(routes.channel_changed)
        try:
            await routes.remove_leftovers()
            yield routes
        finally:
            unsubscribe()
