"""The long runs, in parts. A part fails if it takes over 20 minutes, or if all its processes need over 4 GiB."""

import argparse
import subprocess
import sys
import time
from contextlib import suppress

import psutil

MAX_SECONDS, MAX_MIB = 20 * 60, 4096
PARTS = {
    **{f"objects-{seed}": f"tests.faults.run --rounds 50 --seed {seed}" for seed in (1, 2, 3, 4)},
    **{f"events-{seed}": f"tests.faults.events --events 34000 --seed {seed}" for seed in (1, 2, 3)},
    **{f"order-{seed}": f"tests.faults.order --events 50000 --kills 6 --seed {seed}" for seed in (1, 2)},
    "churn": "benchmarks.churn",
    "churn-kept": "benchmarks.churn --keep-queues --rate 8 --minutes 18.5 --warm-up 13",
    "tests": "pytest -m soak",
}


def mebibytes(processes):
    total = 0
    for each in processes:
        with suppress(psutil.Error):
            total += each.memory_info().rss
    return total / 2**20


def run(name):
    """Returns whether the part passed, and its line for the summary."""
    began, peak, reported, verdict = time.monotonic(), 0, 0, ""
    print(f"== {name}: python -m {PARTS[name]}", flush=True)
    part = psutil.Popen([sys.executable, "-u", "-m", *PARTS[name].split()], stdin=subprocess.DEVNULL)
    while part.poll() is None:
        processes = [part]
        with suppress(psutil.Error):
            processes += part.children(recursive=True)
        seconds, now = time.monotonic() - began, mebibytes(processes)
        peak = max(peak, now)
        if seconds // 60 > reported:
            reported = seconds // 60
            print(f"== {name}: {reported:.0f} min, {now:,.0f} MiB", flush=True)
        if seconds > MAX_SECONDS or now > MAX_MIB:
            verdict = "OUT OF TIME" if seconds > MAX_SECONDS else "OUT OF MEMORY"
            for each in processes:
                with suppress(psutil.Error):
                    each.kill()
        time.sleep(1)
    verdict = verdict or ("FAILED" if part.returncode else "passed")
    line = f"== {name}: {verdict} in {(time.monotonic() - began) / 60:.1f} min, with at most {peak:,.0f} MiB"
    print(line, flush=True)
    return verdict == "passed", line


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults.soak", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; default: all")
    flags = parser.parse_args()
    if unknown := set(flags.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}; choose from {', '.join(PARTS)}")
    passed, lines = zip(*map(run, flags.parts or PARTS), strict=True)
    print(*lines, sep="\n")
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
