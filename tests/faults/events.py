"""Sends events while faults strike, and checks that every accepted event was delivered or is still held.

`python -m tests.faults.events --events 100000 --seed 1` is the long run.
"""

import argparse
import asyncio
import json
import random
import tempfile
import threading
import time
import zlib
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import aiohttp

from controlplane.sandbox.process import free_port
from controlplane.sandbox.sandbox import Sandbox
from controlplane.sandbox.waiting import eventually
from tests.dataplane.rig import event_headers, running
from tests.reconcilers.eventing.cluster import dead_letter_queue_id

DELIVERY = {"retry": 2, "backoffDelay": "PT0.1S"}
RETAIN = {"pilothouse.dev/deletion-policy": "retain"}
PAUSED = {"pilothouse.dev/delivery": "paused"}


class Storm:
    """Two replicas, and four Triggers: one steady, one flaky, one that is paused, and one that is replaced."""

    def __init__(self, rig, seed):
        self.rig, self.bus, self.random = rig, rig.new_bus(), random.Random(seed)
        # By Trigger: the events that it is owed, and those that its subscriber took.
        self.owed, self.taken = defaultdict(set), defaultdict(set)
        self.duplicates = 0
        self._tries, self._sent = Counter(), 0
        self._paused = False
        # While the retained Trigger does not exist, new events are not owed to it. It is odd during that time.
        self._replacements = 0
        self._stop = threading.Event()
        for name in ("steady", "paused"):
            self._apply(name)
        self._apply("flaky", delivery=DELIVERY)
        self._apply("retained", delivery=DELIVERY, annotations=RETAIN)
        self.addresses = [f"127.0.0.1:{free_port()}" for _ in range(2)]
        self.replicas = [rig.run_broker(f"--address={each}") for each in self.addresses]
        assert all(each.address for each in self.replicas)

    def run(self, total, faults):
        """The events are spread evenly over the faults, and each fault strikes while its share is being sent."""
        with ThreadPoolExecutor(1) as thread:
            for number, fault in enumerate(faults, 1):
                self._stop.clear()
                sending = thread.submit(asyncio.run, self._send_until(total * number // len(faults)))
                time.sleep(self.random.uniform(0, 0.3))
                fault(self)
                self._stop.set()
                sending.result()
        self.settle()

    def settle(self):
        for _ in range(100):
            self.rig.pubsub.advance(601)  # what a killed process held comes back
            with suppress(AssertionError):
                return eventually(self._idle, 5)
        raise AssertionError("the queues never drained")

    def _idle(self):
        with self.rig.pubsub.lock:
            return not any(self.bus.backlog(name) for name in (None, "steady", "flaky", "retained"))

    def check(self):
        """Returns, for each Trigger, how many events were delivered and how many are only held."""
        counts = {}
        with self.rig.pubsub.lock:
            letters = self.rig.pubsub.backlog(dead_letter_queue_id(self.bus.queue))
            for name, owed in self.owed.items():
                ours = [each for each in letters if _trigger_of(each) == self.bus.full(name)]
                held = {each.attributes["ce-id"] for each in (*ours, *self.bus.backlog(name))}
                lost = owed - self.taken[name] - held
                assert not lost, f"{name} lost {len(lost)} events, such as {sorted(lost)[:5]}"
                counts[name] = len(owed & self.taken[name]), len(owed - self.taken[name])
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
        self.rig.manager.kill()
        self.rig.start(PILOTHOUSE_PUBSUB_VERIFY_SECONDS="600")

    def pause_or_resume(self):
        self._paused = not self._paused
        self._apply("paused", annotations=PAUSED if self._paused else {})
        eventually(
            lambda: self.rig.entry(self.bus.name).targets[self.bus.full("paused")].paused == self._paused
        )

    def replace_the_retained_trigger(self, meanwhile=lambda: None):
        queue = self.bus.retry_queues["retained"]
        self._replacements += 1
        self.rig.delete("Trigger", self.bus.full("retained"))
        meanwhile()
        self._apply("retained", delivery=DELIVERY, annotations=RETAIN)
        self.bus.retry_queues["retained"] = queue
        self._replacements += 1

    def replace_it_while_a_replica_is_killed(self):
        self.replace_the_retained_trigger(self.kill_a_replica)

    def replay(self):
        assert self._start_replay().wait() == 0

    def kill_a_replay(self):
        queue = dead_letter_queue_id(self.bus.queue)
        command = self._start_replay()
        eventually(lambda: self.rig.pubsub.streams(queue))
        time.sleep(self.random.uniform(0, 0.05))
        command.kill()

    def fail_pubsub(self):
        pubsub = self.rig.pubsub
        with (
            pubsub.fail("Publish", "PERMISSION_DENIED", times=5),
            pubsub.fail("Acknowledge", times=5),
            pubsub.fail("Publish", times=5, after=True) as lost_answers,
        ):
            pubsub.close_streams()
            eventually(lambda: lost_answers.spent)

    def _start_replay(self):
        name = self.bus.full(self.random.choice(["flaky", "retained"]))
        return self.rig.sandbox.run("events", "replay", f"trigger/{name}", "-n", self.rig.namespace)

    def _restart(self, slot):
        assert "Traceback" not in self.replicas[slot].log
        self.replicas[slot] = self.rig.run_broker(f"--address={self.addresses[slot]}")
        assert self.replicas[slot].address

    def _apply(self, name, **spec):
        self.bus.trigger(name, lambda got: self._answer(name, got), **spec)

    def _answer(self, name, got):
        """Of the two unsteady ones' events, a tenth fail once, and a fiftieth each are refused or always fail."""
        self.rig.subscribers.received.clear()
        lot = zlib.crc32(f"{name}{got.id}".encode()) % 50
        if name in ("flaky", "retained") and lot < 7:
            self._tries[name, got.id] += 1
            if lot == 0 or self._tries[name, got.id] == 1:
                return 400 if lot == 1 else 503
        self.duplicates += got.id in self.taken[name]
        self.taken[name].add(got.id)
        return 202

    async def _send_until(self, total):
        """Slowly while the fault lasts, so that events are on their way all through it, and then the rest."""

        async def sender(slow):
            while self._sent < total or (slow and not self._stop.is_set()):
                self._sent += 1
                id, before = str(self._sent), self._replacements
                while not await post(id):
                    await asyncio.sleep(0.05)
                exists = before == self._replacements and before % 2 == 0
                for name in ("steady", "flaky", "paused", *["retained"] * exists):
                    self.owed[name].add(id)
                await asyncio.sleep(0.01 if self._sent >= total else 0)

        async def post(id):
            with suppress(aiohttp.ClientError):
                url = f"http://{random.choice(self.addresses)}{self.bus.path}"
                async with session.post(url, headers=event_headers(id)) as response:
                    return response.status == 202

        async with asyncio.timeout(300), aiohttp.ClientSession() as session:
            await asyncio.gather(*(sender(number == 0) for number in range(20)))


FAULTS = (
    Storm.pause_or_resume,
    Storm.kill_a_replica,
    Storm.fail_pubsub,
    Storm.replace_it_while_a_replica_is_killed,
    Storm.kill_a_replay,
    Storm.replay,
)
RARER_FAULTS = (Storm.drain_a_replica, Storm.kill_the_manager, Storm.replace_the_retained_trigger)


def _trigger_of(letter):
    return json.loads(letter.attributes["pilothouse-progress"])[7][0]


def _manage(*args, env, sandbox):
    return sandbox.run(*args, env=env)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=1)
    flags = parser.parse_args()
    directory, began = tempfile.mkdtemp(prefix="events-"), time.monotonic()
    print(f"Logs are in {directory}", flush=True)
    faults = [*FAULTS, *RARER_FAULTS] * max(1, flags.events // 20_000)
    random.Random(flags.seed).shuffle(faults)
    with Sandbox(directory) as sandbox, running(sandbox, _manage) as rig:
        storm = Storm(rig, flags.seed)
        storm.run(flags.events, faults)
        for name, (delivered, held) in storm.check().items():
            print(f"{name}: {delivered:,} delivered, {held:,} still held, none lost")
    print(f"{len(faults)} faults, {storm.duplicates:,} duplicates, {time.monotonic() - began:.0f} s")


if __name__ == "__main__":
    main()
