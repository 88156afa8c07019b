"""How late the ticks of many PingSources are, and what idle sources cost, against the same processes with none."""

import argparse
import statistics
import sys
import time
from itertools import pairwise

import psutil

from benchmarks.figures import report, shown, table, verdict
from benchmarks.neighbours.stage import QUIET, staged
from benchmarks.neighbours.traffic import Subscribers
from benchmarks.triggers.stage import cpu_seconds
from controlplane.sandbox.api import Document
from controlplane.sandbox.process import Command
from controlplane.sandbox.waiting import eventually

MOST_LATENESS = 2
_IDLE_ROUNDS, _IDLE_SECONDS = 3, 10


def source(api_version: str, kind: str, name: str, url: str, **spec: str) -> Document:
    metadata = {"name": name, "namespace": QUIET}
    return {
        "apiVersion": api_version,
        "kind": kind,
        "metadata": metadata,
        "spec": {"sink": {"uri": url}, **spec},
    }


def idle_costs(processes: list[Command]) -> list[str]:
    """Between two minutes' ticks."""
    time.sleep((15 - time.time()) % 60)
    used = [[cpu_seconds(each.pid) for each in processes]]
    for _ in range(_IDLE_ROUNDS):
        time.sleep(_IDLE_SECONDS)
        used.append([cpu_seconds(each.pid) for each in processes])
    return [
        f"{shown([(after - before) / _IDLE_SECONDS * 1000 for before, after in pairwise(cpu)])}, "
        f"{psutil.Process(each.pid).memory_info().rss / 2**20:.0f}"
        for each, *cpu in zip(processes, *used, strict=True)
    ]


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sources", description=__doc__)
    parser.add_argument("--pings", type=int, default=1000, help="PingSources, which all tick each minute")
    parser.add_argument("--topics", type=int, default=200, help="CloudPubSubSources")
    parser.add_argument("--rounds", type=int, default=3, help="minutes of ticks")
    flags = parser.parse_args(argv)

    with staged("") as stage:
        sinks, processes = Subscribers(stage), [stage.start("runcontrollers"), stage.start("runbroker")]
        without = idle_costs(processes)
        for number in range(flags.topics):
            stage.sandbox.pubsub.create_topic(f"topic-{number}", labels={"pilothouse-namespace": QUIET})
        pings = [
            source("sources.knative.dev/v1", "PingSource", f"p{n}", f"{sinks.url}/ok/{n}")
            for n in range(flags.pings)
        ]
        pulls = [
            source(
                "events.cloud.google.com/v1",
                "CloudPubSubSource",
                f"s{n}",
                f"{sinks.url}/ok",
                topic=f"topic-{n}",
            )
            for n in range(flags.topics)
        ]
        stage.create([*pings, *pulls])
        for each in (*pings, *pulls):
            stage.api.wait(each["kind"], each["metadata"]["name"], QUIET, timeout=300)
        eventually(lambda: stage.sandbox.pubsub.streams("cre-src") == flags.topics)

        # The sinks note arrivals on the monotonic clock.
        offset, first_minute = time.time() - time.monotonic(), (time.time() // 60 + 1) * 60
        time.sleep(first_minute - time.time())
        with_sources = idle_costs(processes)
        time.sleep(first_minute + (flags.rounds - 1) * 60 + 15 - time.time())
        arrivals = [times[0] + offset - first_minute for times in sinks.arrivals("ok").values()]

    minutes = [[each % 60 for each in arrivals if each // 60 == minute] for minute in range(flags.rounds)]
    if {len(each) for each in minutes} != {flags.pings}:
        sys.exit(
            f"missed: each minute has {flags.pings:,} ticks, and {[len(each) for each in minutes]} arrived"
        )
    p99 = [statistics.quantiles(each, n=100)[98] for each in minutes]
    late = (shown([statistics.median(each) for each in minutes]), shown(p99), verdict(p99, MOST_LATENESS))
    costs = zip((f"`{each.name}`" for each in processes), without, with_sources, strict=True)
    report(
        [
            table(("Process", "Millicores and MiB with no source", "With the sources"), costs),
            table(("A tick is late by, p50 s", "p99 s", "Target"), [late]),
        ]
    )


if __name__ == "__main__":
    main(sys.argv[1:])
