"""The manager's memory while Triggers, their subscribers and their names keep changing."""

import argparse
import statistics
import sys
import time

import psutil

from benchmarks.triggers.stage import NAMESPACE, staged
from reconcilers.eventing.annotations import DELETION_POLICY

STANDING = 500
# Growth from the first third of the run to the last, not counting the warm-up.
MOST_GROWTH = 0.03
FREED_WITHIN_MINUTES = 14


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.churn", description=__doc__)
    parser.add_argument("--minutes", type=float, default=17)
    parser.add_argument("--warm-up", type=float, default=4.25, help="of those minutes")
    parser.add_argument(
        "--keep-queues",
        action="store_true",
        help="as by default. A route then lingers and its queue is freed after 12 minutes, so warm up for longer",
    )
    parser.add_argument("--rate", type=float, default=10, help="Triggers replaced each second")
    flags = parser.parse_args(argv)

    with staged(STANDING) as stage:
        api, manager = stage.sandbox.api, stage.sandbox.run("runcontrollers", "--address=127.0.0.1:0")
        if not flags.keep_queues:
            api.patch("Namespace", NAMESPACE, "", {"metadata": {"annotations": {DELETION_POLICY: "delete"}}})
        stage.wait_ready(STANDING, manager)
        memory, started, replaced = psutil.Process(manager.pid), time.monotonic(), 0
        thirds: list[list[float]] = [[], [], []]
        while (elapsed := time.monotonic() - started) < flags.minutes * 60:
            if manager.returncode is not None:
                sys.exit(f"the manager has ended:\n{manager.tail()}")
            stage.create_trigger(STANDING + replaced)
            api.delete("Trigger", f"trigger-{replaced}", NAMESPACE)
            if (
                replaced % 5 == 0
            ):  # some fail for the rest of their life, with a watch and an Event of their own
                ref = {"apiVersion": "v1", "kind": "Service", "name": f"missing-{replaced}"}
                patch = {"spec": {"subscriber": {"uri": None, "ref": ref}}}
                api.patch("Trigger", f"trigger-{replaced + STANDING // 2}", NAMESPACE, patch)
            replaced += 1
            # Without the libraries' pages: the kernel may drop those at any time, which would hide growth.
            usage = memory.memory_info()
            private, queues = (usage.rss - usage.shared) / 2**20, len(stage.sandbox.pubsub.subscriptions)
            if (part := (elapsed / 60 - flags.warm_up) / (flags.minutes - flags.warm_up)) >= 0:
                thirds[int(part * 3)].append(private)
            if replaced % 600 == 0:
                print(f"{replaced:,} Triggers replaced, {queues:,} queues, {private:.1f} MiB", flush=True)
            time.sleep(max(0, started + replaced / flags.rate - time.monotonic()))
        # A manager that had stopped working would be flat too.
        api.wait("Trigger", f"trigger-{STANDING + replaced - 1}", NAMESPACE)
        if len(stage.ready) < 0.9 * (STANDING + replaced):
            sys.exit(f"only {len(stage.ready)} Triggers turned Ready: lower --rate")
        if queues > STANDING + flags.rate * 60 * FREED_WITHIN_MINUTES:
            sys.exit(f"{queues:,} queues are left, so empty ones are not freed in time")

    medians = [statistics.median(each) for each in thirds]
    growth = medians[2] / medians[0] - 1
    print("| Minutes | Triggers replaced | Private MiB by third | Growth |\n|---|---|---|---|")
    print(
        f"| {flags.minutes:g} | {replaced:,} | {', '.join(f'{each:.1f}' for each in medians)} | {growth:+.1%} |"
    )
    if growth > MOST_GROWTH:
        sys.exit(f"memory grew by more than {MOST_GROWTH:.0%}")


if __name__ == "__main__":
    main(sys.argv[1:])
