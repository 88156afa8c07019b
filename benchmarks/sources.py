"""How late the ticks of many PingSources are, and what idle sources cost, against the same processes with none."""

import argparse
import statistics
import sys
import time

import psutil

from benchmarks.neighbours.stage import QUIET, staged
from benchmarks.neighbours.traffic import Subscribers
from benchmarks.triggers.stage import cpu_seconds
from controlplane.sandbox.api import Document
from controlplane.sandbox.process import Command
from controlplane.sandbox.waiting import eventually

MOST_LATENESS = 2
_IDLE_SECONDS = 30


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
    before = [cpu_seconds(each.pid) for each in processes]
    time.sleep(_IDLE_SECONDS)
    return [
        f"{(cpu_seconds(each.pid) - cpu) / _IDLE_SECONDS * 1000:.0f} | "
        f"{psutil.Process(each.pid).memory_info().rss / 2**20:.0f}"
        for each, cpu in zip(processes, before, strict=True)
    ]


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sources", description=__doc__)
    parser.add_argument("--pings", type=int, default=1000, help="PingSources, which all tick each minute")
    parser.add_argument("--topics", type=int, default=200, help="CloudPubSubSources")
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
        time.sleep(first_minute + 75 - time.time())
        arrivals = [times[0] + offset for times in sinks.arrivals("ok").values()]
        lateness = sorted(each % 60 for each in arrivals if each >= first_minute)

    print("| Process | Idle CPU with none, m | MiB | With the sources, m | MiB |\n|---|--:|--:|--:|--:|")
    for process, before, after in zip(processes, without, with_sources, strict=True):
        print(f"| `{process.name}` | {before} | {after} |")
    p99 = statistics.quantiles(lateness, n=100)[98]
    print(
        f"\n{len(lateness):,} ticks were late by {statistics.median(lateness):.2f} s at p50 and {p99:.2f} s at p99."
    )
    if len(lateness) != 2 * flags.pings or p99 >= MOST_LATENESS:
        sys.exit(
            f"missed: the target is all {2 * flags.pings:,} ticks of two minutes, under {MOST_LATENESS} s at p99"
        )


if __name__ == "__main__":
    main(sys.argv[1:])
