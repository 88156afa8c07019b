"""Rounds of faults on one sandbox. `soak.py` makes the long runs."""

import argparse
import random
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing, contextmanager

from controlplane.sandbox.sandbox import Sandbox
from controlplane.sandbox.waiting import eventually
from tests.faults.faults import FAULTS
from tests.faults.fleet import Fleet
from tests.faults.invariants import ConfigHistory, check_nothing_was_wrongly_deleted, check_settled
from tests.faults.world import World


class Run:
    def __init__(self, sandbox, world, fleet, history):
        self.sandbox, self.world, self.fleet, self.history = sandbox, world, fleet, history
        self.patience = 120
        self.excused = set()
        self._leader = None

    def settle(self, check):
        def attempt():
            self.fleet.restart_the_dead()
            return check()

        return eventually(attempt, self.patience)

    def check(self):
        def settled():
            self._excuse_the_api_servers_race()
            check_settled(self.sandbox, self.world)
            return True

        self.settle(lambda: self.history.lost or settled())
        assert self.history.alive and not self.history.lost, (
            f"the config lost live entries: {self.history.lost}"
        )
        check_nothing_was_wrongly_deleted(self.sandbox, self.world)
        self.world.deleted_brokers.clear()
        self.world.went_at_once.clear()
        self._leader = self.fleet.managers[self.fleet.leader()]

    def _excuse_the_api_servers_race(self):
        """The one leak that is allowed, and counted: a delete overtook our finalizer, and that leader then ended."""
        if self._leader is None or self._leader.returncode is None:
            return
        pubsub = self.sandbox.pubsub
        for id in self.world.went_at_once & self.history.held_to_the_end.copy():
            self.world.sources.drop_feeds(id)
            with pubsub.lock:
                for find, delete in (
                    (pubsub.subscription, pubsub.delete_subscription),
                    (pubsub.topic, pubsub.delete_topic),
                ):
                    if find(id):
                        delete(id)
                        self.excused.add(id)

    def round(self, fault):
        fault(self)
        self.check()


@contextmanager
def started(directory, seed, sabotage="none"):
    with ExitStack() as stack:
        sandbox = stack.enter_context(Sandbox(directory, audit=True))
        sandbox.alloydb.operations.seconds = 0.05
        world = World(sandbox, random.Random(seed))
        history = stack.enter_context(closing(ConfigHistory(sandbox, world)))
        run = Run(sandbox, world, stack.enter_context(closing(Fleet(sandbox, sabotage))), history)
        run.round(lambda _: world.change(15))
        yield run


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    flags = parser.parse_args()
    directory, began = tempfile.mkdtemp(prefix="faults-"), time.monotonic()
    print(f"Logs are in {directory}", flush=True)
    faults = random.Random(flags.seed).choices(FAULTS, k=flags.rounds)
    with started(directory, flags.seed) as run:
        for number, fault in enumerate(faults, 1):
            print(f"{time.monotonic() - began:6.0f} s  round {number}: {fault.__name__}", flush=True)
            run.round(fault)
    print(dict(Counter(each.__name__ for each in faults)))
    print(f"{len(run.excused)} queues were left by a delete that overtook the finalizer, as its leader ended")
    forms = ", ".join(sorted(run.history.forms))
    print(f"{flags.rounds} rounds passed; {run.history.versions} versions of the config ({forms})")


if __name__ == "__main__":
    main()
