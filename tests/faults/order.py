"""Ordered events under failing subscribers, duplicates, pauses, SIGKILLs and restarts, from one seed."""

import argparse
import http.client
import random
import signal
import tempfile
import threading
import zlib
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from controlplane.sandbox import Sandbox
from controlplane.sandbox.waiting import eventually
from tests.dataplane.rig import event_headers, running

ORDERED = {"pilothouse.dev/delivery-order": "ordered"}
_SENDERS, _REPLICAS = 20, 3


class OrderStorm:
    def __init__(self, rig, seed, annotations=ORDERED):
        self.rig, self.bus, self.random = rig, rig.new_bus(), random.Random(seed)
        self.sent, self.handled, self.early, self.duplicates = Counter(), defaultdict(set), [], 0
        self._failed, self._lock = set(), threading.Lock()
        self.bus.trigger("a", self._answer, annotations=annotations, delivery={"backoffDelay": "PT0.2S"})

    def _answer(self, got):
        """A tenth of the events fail once."""
        self.rig.subscribers.received.clear()
        key, number = got.headers["ce-partitionkey"], int(got.id.rpartition("-")[2])
        if number and number - 1 not in self.handled[key]:
            self.early.append(got.id)
        if zlib.crc32(got.id.encode()) % 10 == 0 and got.id not in self._failed:
            self._failed.add(got.id)
            return 503
        self.duplicates += number in self.handled[key]
        self.handled[key].add(number)
        return 202

    def run(self, events, kills, keys=1000):
        rig = self.rig
        while kills and len(self._alive()) < _REPLICAS:
            assert rig.run_broker().address
        with ThreadPoolExecutor(_SENDERS) as threads:
            sending = [
                threads.submit(self._send, range(first, keys, _SENDERS), events // keys)
                for first in range(_SENDERS)
            ]
            for kill in range(kills):
                eventually(lambda mark=events * (kill + 1) // (kills + 2): self.sent.total() >= mark, 600)
                self._disturb(kill)
                print(f"{self.sent.total():,} events, fault {kill + 1} of {kills}")
            for each in sending:
                each.result()
        # What a killed replica had no time to send a receipt for is held for ten minutes.
        eventually(lambda: self._lost() == 0 or rig.pubsub.advance(2), 300 + events / 100, "events are lost")

    def check(self):
        assert not self.early, f"{len(self.early)} events came out of order, such as {self.early[0]}"
        assert self._lost() == 0
        assert not any("Traceback" in each.log for each in self.rig.replicas)

    def _disturb(self, number):
        victim = self.random.choice(self._alive())
        if number % 3 == 1:
            self.rig.annotate("Trigger", self.bus.full("a"), {"pilothouse.dev/delivery": "paused"})
            victim.signal(signal.SIGTERM)
            victim.wait()
            self.rig.annotate("Trigger", self.bus.full("a"), {"pilothouse.dev/delivery": None})
        else:
            victim.kill()
        assert self.rig.run_broker().address

    def _send(self, keys, each):
        """The next event of a key goes only once the last has got 202, from whichever replica."""
        for number in range(each):
            for key in map(str, keys):
                headers = event_headers(f"{key}-{number}", partitionkey=key)
                eventually(lambda headers=headers: self._post(headers), 120)
                with self._lock:
                    self.sent[key] += 1

    def _post(self, headers):
        with suppress(OSError, http.client.HTTPException):
            return self.bus.post(headers, replica=self.random.choice(self._alive())).status == 202
        return False

    def _alive(self):
        return [each for each in self.rig.replicas if each.returncode is None]

    def _lost(self):
        return sum(count - len(self.handled[key]) for key, count in self.sent.items())


def _manage(*args, env, sandbox):
    return sandbox.run(*args, env=env)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults.order", description=__doc__)
    parser.add_argument("--events", type=int, default=100_000)
    parser.add_argument("--kills", type=int, default=12)
    parser.add_argument("--seed", type=int, default=1)
    flags = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        Sandbox(folder, seed=flags.seed) as sandbox,
        running(sandbox, _manage) as rig,
    ):
        storm = OrderStorm(rig, flags.seed)
        storm.run(flags.events, flags.kills)
        storm.check()
        print(
            f"{storm.sent.total():,} events in order under {flags.kills} faults, with {storm.duplicates:,} duplicates"
        )


if __name__ == "__main__":
    main()
