"""Sends events while faults strike, with no deletion policy and an unkind Pub/Sub.

Every accepted event must be delivered, still held, or counted and reported as expired.
"""

import argparse
import asyncio
import json
import random
import re
import tempfile
import threading
import time
import zlib
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import aiohttp

from controlplane.sandbox.process import free_port
from controlplane.sandbox.sandbox import Sandbox
from controlplane.sandbox.waiting import eventually
from tests.dataplane.rig import Subscribers, event_headers
from tests.reconcilers.eventing.channels import CHANNEL, CHANNELS, channel_document, subscriber
from tests.reconcilers.eventing.cluster import Tenant

DAY = 86400
DELIVERY = {"retry": 2, "backoffDelay": "PT0.1S"}
PAUSED = {"pilothouse.dev/delivery": "paused"}
# The waits of the data plane that do not follow the date.
_TUNING = (
    "renewal.first_seconds=1,renewal.check_seconds=0.2,renewal.quiet_seconds=3.5,fanout.inherited_seconds=2"
)


class Storm:
    """Two replicas, and five Triggers: steady, flaky, paused, replaced, and one that feeds a Channel."""

    def __init__(self, sandbox, subscribers, seed):
        self.sandbox, self.pubsub, self.random = sandbox, sandbox.pubsub, random.Random(seed)
        self.shop, self._subscribers = Tenant(sandbox, "shop"), subscribers
        # By namespace and Trigger: the events that it is owed, and those that its subscriber took.
        self.owed, self.taken = defaultdict(set), defaultdict(set)
        # Those that were dead letters or in a kept queue when the clock moved.
        self._may_expire = defaultdict(set)
        self.duplicates, self.days = 0, 0
        self._tries, self._sent = Counter(), 0
        self._ready, self._paused, self._managers = [], False, []
        self._stop = threading.Event()
        self._start_manager()
        # The second replica can be cut off from the API server.
        self._proxy = sandbox.proxy()
        self._flags = [[], [f"--kubeconfig={sandbox.kubeconfig_for(proxy=self._proxy)}"]]
        self.addresses = [f"127.0.0.1:{free_port()}" for _ in range(2)]
        self.replicas = [self._start_replica(slot) for slot in range(2)]
        self.shop.broker()
        self.sandbox.api.apply(
            channel_document("shop", "chained", subscriber("last", subscribers.url("shop/chained")))
        )
        self.shop.wait(CHANNEL, "chained", timeout=180)
        for name in ("steady", "paused", "flaky", "replaced", "chained"):
            self._add(name)
        assert all(each.address for each in self.replicas)

    def run(self, total, faults):
        """The events are spread evenly over the faults, and each fault strikes while its share is being sent."""
        with ThreadPoolExecutor(1) as thread:
            for number, fault in enumerate(faults, 1):
                self._stop.clear()
                sending = thread.submit(asyncio.run, self._send_until(total * number // len(faults)))
                try:
                    time.sleep(self.random.uniform(0, 0.3))
                    fault(self)
                finally:
                    self._stop.set()
                sending.result()
                print(f"{self._sent:,} events, fault {number} of {len(faults)}: {fault.__name__}")
        self.settle()

    def settle(self):
        def idle():
            busy = re.compile(r"/cre-((bkr|ch|sub)_shop_|tgr_shop_(?!paused_))")
            with self.pubsub.lock:
                return not any(
                    self.pubsub.backlog(each) for each in self.pubsub.subscriptions if busy.search(each)
                )

        for _ in range(100):
            self.pubsub.advance(601)  # what a killed process held comes back
            with suppress(AssertionError):
                return eventually(idle, 3)
        raise AssertionError("the queues never drained")

    def check(self):
        """Returns, for each Trigger, how many events were delivered, are only held, and expired."""
        assert not self.pubsub.expired(), "Pub/Sub itself forgot events"
        held, counts, expired = self._held(), {}, Counter()
        for key, owed in self.owed.items():
            waiting = owed - self.taken[key]
            gone = waiting - held[key] - held[key[0], ""]
            lost = gone - self._may_expire[key] - self._may_expire[key[0], ""]
            assert not lost, f"{key[1]} lost {len(lost)} events, such as {sorted(lost)[:5]}"
            counts["/".join(key)] = len(owed - waiting), len(waiting - gone), len(gone)
            expired[key[0]] += len(gone)
        eventually(lambda: self._reported_as_expired() >= expired, message=f"{expired} expired unreported")
        return counts

    def kill_a_replica(self):
        slot = self.random.randrange(2)
        self.replicas[slot].kill()
        self._restart(slot)

    def drain_a_replica(self):
        slot = self.random.randrange(2)
        assert self.replicas[slot].stop() == 0
        self._restart(slot)

    def kill_the_manager(self):
        self._managers[-1].kill()
        self._start_manager()

    def pause_or_resume(self):
        self._paused = not self._paused
        self._apply(self.shop, "paused")
        eventually(lambda: self.shop.entry().targets["paused"].paused == self._paused)

    def replace_a_trigger(self, meanwhile=lambda: None):
        self.shop.delete("Trigger", "replaced")
        meanwhile()
        self._apply(self.shop, "replaced")

    def replace_it_while_a_replica_is_killed(self):
        self.replace_a_trigger(self.kill_a_replica)

    def restore_the_broker_ahead_of_a_trigger(self):
        def replace_the_broker():
            self.shop.delete("Broker", "default")
            self.shop.broker()
            self._wait_for_more()

        self.replace_a_trigger(replace_the_broker)

    def add_a_trigger_while_a_replica_is_cut_off(self):
        noticed = self.replicas[1].log.count("delivering with the last targets-config")
        self._proxy.cut(new=True)
        try:
            eventually(
                lambda: self.replicas[1].log.count("delivering with the last targets-config") > noticed
            )
            self._add(f"late-{len(self._ready)}")
            self._wait_for_more()
        finally:
            self._proxy.resume()

    def delete_a_namespace(self):
        tenant = Tenant(self.sandbox, f"gone-{self._sent}")
        tenant.broker()
        self._apply(tenant, "down")
        ids = {str(number) for number in range(30)}

        async def send():
            async with aiohttp.ClientSession() as session:
                await asyncio.gather(*(self._post(session, tenant.namespace, id) for id in ids))

        asyncio.run(send())
        self.owed[tenant.namespace, "down"] = ids
        tenant.delete_namespace()

    def move_the_clock_by_six_days(self):
        """As in real time, the data plane and the manager get to act before the next six days have passed."""
        for key, ids in self._held(
            lambda name, labels: "-dlq_" in name or "retained_until" in labels
        ).items():
            self._may_expire[key] |= ids
        self.sandbox.move_clock(6 * DAY)
        self.days += 6

        def caught_up():
            now = self.pubsub.date()
            with self.pubsub.lock:
                assert not self.pubsub.expired(), "Pub/Sub itself forgot events"
                for name, subscription in self.pubsub.subscriptions.items():
                    oldest = min(
                        (each.publish_time.seconds for each in self.pubsub.backlog(name)), default=now
                    )
                    if until := subscription.labels.get("retained_until"):
                        assert int(until) > now, f"{name} is still kept"
                    elif "-cur_" not in name:
                        assert now - oldest < 19 * DAY, f"{name} holds old events"
            return True

        eventually(caught_up, 180)

    def replay(self):
        assert self._start_replay().wait(180) == 0

    def kill_a_replay(self):
        cursors = self.pubsub.count("CreateSubscription", "cre-cur_shop")
        command = self._start_replay()
        eventually(lambda: self.pubsub.count("CreateSubscription", "cre-cur_shop") > cursors)
        time.sleep(self.random.uniform(0, 1))
        command.kill()
        self.pubsub.advance(61)  # what it held comes back

    def fail_pubsub(self):
        pubsub = self.pubsub
        with (
            pubsub.fail("Publish", "PERMISSION_DENIED", times=5),
            pubsub.fail("Acknowledge", times=5),
            pubsub.fail("Publish", times=5, after=True) as lost_answers,
        ):
            pubsub.close_streams()
            eventually(lambda: lost_answers.spent)

    def _held(self, wanted=lambda name, labels: True):
        """By namespace and Trigger. What is in a Broker's own queue or letters is held for all, under ""."""
        held = defaultdict(set)
        with self.pubsub.lock:
            for name, subscription in self.pubsub.subscriptions.items():
                prefix, namespace, owner, _ = name.rpartition("/")[2].split("_")
                for each in (
                    self.pubsub.backlog(name)
                    if prefix != "cre-cur" and wanted(name, subscription.labels)
                    else ()
                ):
                    if prefix == "cre-dlq":
                        owner = json.loads(each.attributes["pilothouse-progress"])[7][0]
                    held[namespace, "" if prefix == "cre-bkr" else owner].add(each.attributes["ce-id"])
        return held

    def _reported_as_expired(self):
        counts = Counter()
        for event in self.sandbox.api.list("v1/Event"):
            about = event["involvedObject"]
            if event["reason"] in ("DeadLettersExpired", "KeptQueueExpired"):
                number = re.search(r"([\d,]+)( dead letters? expired|$)", event["message"])[1]
                counts[about.get("namespace") or about["name"]] += int(number.replace(",", ""))
        return counts

    def _start_replay(self):
        name = self.random.choice(["flaky", "replaced"])
        self.shop.wait("Trigger", name)
        eventually(lambda: self._oldest_letter_days() < 6.9, 180)
        return self.sandbox.run("events", "replay", f"trigger/{name}", "-n", "shop")

    def _oldest_letter_days(self):
        letters = self.pubsub.backlog(self.shop.entry().dead_letter_queue.topic)
        days = max((self.pubsub.date() - each.publish_time.seconds for each in letters), default=0) / DAY
        if days > 6.9:
            # After a jump they are spared for a day, in which no reading is known to be whole.
            self._may_expire["shop", ""] |= {each.attributes["ce-id"] for each in letters}
            self.sandbox.move_clock(3600)
        return days

    def _start_manager(self):
        flags = (
            "--controllers=broker,trigger,channel-controller",
            "--leader-elect=false",
            "--address=127.0.0.1:0",
        )
        env = {"PILOTHOUSE_PUBSUB_VERIFY_SECONDS": "1"}
        self._managers.append(self.sandbox.run("runcontrollers", *flags, env=env))

    def _start_replica(self, slot):
        flags = (f"--address={self.addresses[slot]}", *self._flags[slot])
        return self.sandbox.run("runbroker", *flags, env={"PILOTHOUSE_BROKER_TUNING": _TUNING})

    def _restart(self, slot):
        assert "Traceback" not in self.replicas[slot].log
        self.replicas[slot] = self._start_replica(slot)
        assert self.replicas[slot].address

    def _add(self, name):
        """From now on it is owed every event, also while it is being replaced."""
        self._apply(self.shop, name)
        self._ready = [*self._ready, name]

    def _apply(self, tenant, name):
        path = f"{tenant.namespace}/{name}"
        self._subscribers.answers[path] = lambda got: self._answer((tenant.namespace, name), got)
        options = {"delivery": DELIVERY} if name in ("flaky", "replaced") else {}
        annotations = PAUSED if name == "paused" and self._paused else {}
        to = {"ref": CHANNELS | {"name": name}} if name == "chained" else {"uri": self._subscribers.url(path)}
        tenant.trigger(name, annotations=annotations, subscriber=to, **options)
        tenant.wait("Trigger", name, timeout=180)

    def _answer(self, key, got):
        """Of the two unsteady ones' events, a tenth fail once, and a fiftieth each are refused or always fail."""
        self._subscribers.received.clear()
        name = key[1]
        lot = zlib.crc32(f"{name}{got.id}".encode()) % 50
        if name == "down":
            return 503
        if name in ("flaky", "replaced") and lot < 7:
            self._tries[name, got.id] += 1
            if lot == 0 or self._tries[name, got.id] == 1:
                return 400 if lot == 1 else 503
        self.duplicates += got.id in self.taken[key]
        self.taken[key].add(got.id)
        return 202

    def _wait_for_more(self):
        enough = self._sent + 50
        eventually(lambda: self._sent >= enough, 120)

    async def _post(self, session, namespace, id):
        while True:
            with suppress(aiohttp.ClientError):
                url = f"http://{random.choice(self.addresses)}/{namespace}/default"
                async with session.post(url, headers=event_headers(id)) as response:
                    if response.status == 202:
                        return
            await asyncio.sleep(0.05)

    async def _send_until(self, total):
        """Slowly while the fault lasts, so that events are on their way all through it, and then the rest."""

        async def sender(slow):
            while self._sent < total or (slow and not self._stop.is_set()):
                self._sent += 1
                id, ready = str(self._sent), self._ready
                await self._post(session, "shop", id)
                for name in ready:
                    self.owed["shop", name].add(id)
                await asyncio.sleep(0.02 if self._sent >= total else 0)

        async with asyncio.timeout(600), aiohttp.ClientSession() as session:
            await asyncio.gather(*(sender(number == 0) for number in range(20)))


FAULTS = (
    Storm.pause_or_resume,
    Storm.kill_a_replica,
    Storm.fail_pubsub,
    Storm.replace_it_while_a_replica_is_killed,
    Storm.kill_a_replay,
    Storm.replay,
    Storm.restore_the_broker_ahead_of_a_trigger,
    Storm.add_a_trigger_while_a_replica_is_cut_off,
    Storm.delete_a_namespace,
    Storm.drain_a_replica,
    Storm.kill_the_manager,
    *[Storm.move_the_clock_by_six_days] * 2,
)


@contextmanager
def storm_in(sandbox, seed):
    """The sandbox needs `movable_clock`."""
    with Subscribers() as subscribers:
        yield Storm(sandbox, subscribers, seed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=1)
    flags = parser.parse_args()
    directory, began = tempfile.mkdtemp(prefix="events-"), time.monotonic()
    print(f"Logs are in {directory}", flush=True)
    faults = [*FAULTS] * max(1, flags.events // 30_000)
    random.Random(flags.seed).shuffle(faults)
    with (
        Sandbox(directory, seed=flags.seed, movable_clock=True) as sandbox,
        storm_in(sandbox, flags.seed) as storm,
    ):
        storm.run(flags.events, faults)
        for name, (delivered, held, expired) in storm.check().items():
            print(
                f"{name}: {delivered:,} delivered, {held:,} still held, {expired:,} reported as expired, none lost"
            )
    print(
        f"{len(faults)} faults, {storm.days} days, {storm.duplicates:,} duplicates, {time.monotonic() - began:.0f} s"
    )


if __name__ == "__main__":
    main()
