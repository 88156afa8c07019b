"""The Channels of the fault suite: how Subscriptions come and go, and what must hold once the faults stop."""

import itertools
from contextlib import suppress

from reconcilers.kube.errors import NotFound
from tests.reconcilers.eventing.channels import CHANNEL, channel_document, channel_queue_id, subscriber

_MOST = 3


class Channels:
    def __init__(self, sandbox, namespace, rng, world):
        self._api, self._namespace, self._rng, self._world = sandbox.api, namespace, rng, world
        self._serial, self._live = itertools.count(), {}
        self._apply("c0", [self._subscriber()])

    def change(self):
        name, roll = f"c{self._rng.randrange(_MOST)}", self._rng.random()
        channel = self._live.get(name)
        entries = list(channel["spec"]["subscribers"]) if channel else []
        if channel and roll < 0.2:
            self._delete(self._live.pop(name))
            return
        if entries and roll < 0.55:
            self._world.doomed.add(channel_queue_id(channel, entries.pop(self._rng.randrange(len(entries)))))
        elif entries and (roll < 0.7 or len(entries) >= _MOST):
            entries[0] = self._subscriber(uid=entries[0]["uid"], generation=entries[0]["generation"] + 1)
        else:
            entries.append(self._subscriber())
        self._apply(name, entries)

    def queues(self):
        return {id for each in self._live.values() for id in queues_of(each)}

    def check_settled(self, config):
        found = {each["metadata"]["uid"]: each for each in self._api.list(CHANNEL, self._namespace)}
        assert found.keys() == {each["metadata"]["uid"] for each in self._live.values()}, "stuck deleting"
        wanted = {}
        for each in found.values():
            entries, status = each["spec"]["subscribers"], each.get("status", {})
            told = [(x["uid"], x["observedGeneration"], x["ready"]) for x in status.get("subscribers", [])]
            assert told == [(x["uid"], x["generation"], "True") for x in entries], f"untrue status: {status}"
            targets = {
                x["uid"]: (channel_queue_id(each, x), x["subscriberUri"], x["replyUri"]) for x in entries
            }
            wanted[f"channel/{self._namespace}/{each['metadata']['name']}"] = channel_queue_id(each), targets
        routes = {
            key: (
                inlet.decouple_queue.topic,
                {uid: (x.retry_queue.topic, x.address, x.reply_address) for uid, x in inlet.targets.items()},
            )
            for key, inlet in config.brokers.items()
            if inlet.kind == "Channel"
        }
        assert routes == wanted, "the Channels' routes differ from a fresh rebuild"

    def _subscriber(self, **fields):
        uri, reply = (f"http://s{self._rng.randrange(1000)}.invalid/" for _ in range(2))
        return subscriber(f"s{next(self._serial)}", uri, replyUri=reply, **fields)

    def _apply(self, name, entries):
        """Under a new name each time, so that no write meets a Channel that is being deleted."""
        full = self._live[name]["metadata"]["name"] if name in self._live else f"{name}-{next(self._serial)}"
        self._live[name] = self._api.apply(channel_document(self._namespace, full, *entries))

    def _delete(self, channel):
        self._world.doomed.update(queues_of(channel))
        with suppress(NotFound):
            path = self._api.path(CHANNEL, channel["metadata"]["name"], self._namespace)
            if "deletionTimestamp" not in self._api.request("DELETE", path)["metadata"]:
                self._world.went_at_once.update(queues_of(channel))


def queues_of(channel):
    own = channel_queue_id(channel)
    retries = (channel_queue_id(channel, each) for each in channel.get("spec", {}).get("subscribers", ()))
    return {own, own.replace("cre-ch", "cre-cdl"), *retries}
