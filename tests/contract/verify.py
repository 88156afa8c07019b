"""Runs the contract suite against a Google Cloud project, with your default credentials, and cleans up after it."""

import argparse
import asyncio
import os
import re
import shlex
import signal
import sys
from pathlib import Path

import pytest

from reconcilers.api import ConfigurationError, Settings
from reconcilers.cloud.credentials import any_emulator, find_credentials, sign_in
from reconcilers.cloud.endpoints import ALLOYDB, MONITORING, PUBSUB
from tests.contract.cleaning import clean_up
from tests.contract.target import TARGET, Target


class Aim:
    """A pytest plugin that hands the suite its target."""

    def __init__(self, target):
        self._target = target

    def pytest_configure(self, config):
        config.stash[TARGET] = self._target


def matching(pattern, advice):
    def parse(text):
        if not re.fullmatch(pattern, text):
            raise argparse.ArgumentTypeError(f"{text!r}: {advice}")
        return text

    return parse


def parse_flags():
    parser = argparse.ArgumentParser(prog="make verify-cloud", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add(
        "--project",
        required=True,
        type=matching("[a-z][a-z0-9.:-]+", "give a project's ID, as in PROJECT=my-project"),
    )
    add(
        "--network",
        type=matching("[a-z][a-z0-9-]*|projects/[^/]+/global/networks/[^/]+", "give a network's name"),
        help="a network with private services access. Without it, AlloyDB is not checked",
    )
    add(
        "--regions",
        type=matching(
            r"([a-z]+-[a-z]+\d+),(?!\1$)[a-z]+-[a-z]+\d+", "give two regions, with a comma between"
        ),
        default=",".join(Target.regions),
        help="of the primary and of the secondary (default: %(default)s)",
    )
    add(
        "--bucket",
        type=matching("[a-z0-9][a-z0-9._-]+", "give a bucket's name, with no gs://"),
        help="a bucket that exists. Without it, notifications, log sinks and Cloud Scheduler are not checked",
    )
    add("--yes", action="store_true", help="do not ask first")
    add(
        "--clean-up",
        metavar="RUN",
        type=matching("[0-9a-f]{8}", "give the eight characters that the run printed"),
        help="only delete what that run left",
    )
    return parser.parse_args()


def target_of(flags):
    network = flags.network or ""
    if network and "/" not in network:
        network = f"projects/{flags.project}/global/networks/{network}"
    run = {"run": flags.clean_up} if flags.clean_up else {}
    run["bucket"] = flags.bucket or ""
    return Target(Settings(os.environ, flags.project), network, tuple(flags.regions.split(",")), **run)


def describe(target):
    settings, (first, second) = target.settings, target.regions
    lines = [
        f"In the project {settings.project}, this creates and then deletes:",
        f"  At {settings[PUBSUB.endpoint]}: about 50 topics and subscriptions, and 10 MB of messages.",
    ]
    if target.network:
        lines += [
            f"  At {settings[ALLOYDB.endpoint]}, on the network {target.network}:",
            f"    in {first}, two clusters, an instance with 2 CPUs, a user and a backup;",
            f"    in {second}, a secondary cluster with such an instance.",
            "  Google charges for AlloyDB while it runs, which may be over an hour.",
        ]
    else:
        lines.append("  Nothing in AlloyDB, which is checked only with ARGS=--network=NAME.")
    if target.bucket:
        lines.append(f"  Two notifications on gs://{target.bucket}, and a log sink that matches no entry.")
    lines.append(f"Their IDs start with {target.prefix}, and nothing else is changed.")
    lines.append(f"It also lists what the project has, and reads metrics at {settings[MONITORING.endpoint]}.")
    return "\n".join(lines)


def cleaning_command(target):
    flags = [f"--clean-up={target.run}"] + [f"--bucket={target.bucket}"] * bool(target.bucket)
    if target.network:
        flags += [f"--network={target.network}", f"--regions={','.join(target.regions)}"]
    return f"make verify-cloud PROJECT={target.settings.project} ARGS={shlex.quote(' '.join(flags))}"


def agreed(project):
    try:
        return input("To go on, type the project's ID: ").strip() == project
    except (EOFError, KeyboardInterrupt):
        return False


def cleaned(target):
    print("Cleaning up.", flush=True)
    try:
        problems = asyncio.run(clean_up(target, print))
    except KeyboardInterrupt:
        problems = ["interrupted"]
    if problems:
        print(f"Something may be left: {'; '.join(problems)}\nTo try again: {cleaning_command(target)}")
    else:
        print(
            "Nothing is left." if target.network else "Nothing is left in Pub/Sub. AlloyDB was not checked."
        )
    return not problems


def main():
    flags = parse_flags()
    if emulator := any_emulator(os.environ):
        raise ConfigurationError(
            f"this would check the emulator at {emulator}: unset PUBSUB_EMULATOR_HOST and ALLOYDB_EMULATOR_HOST"
        )
    target = target_of(flags)
    if not flags.clean_up:
        print(describe(target), flush=True)
        if not flags.yes and not agreed(flags.project):
            sys.exit("Nothing was created.")
    print(f"Signed in as {sign_in(find_credentials()).account or 'the user of your default credentials'}.")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    if flags.clean_up:
        sys.exit(0 if cleaned(target) else 1)
    print(f"If this is killed, clean up with: {cleaning_command(target)}", flush=True)
    try:
        # Short tracebacks, because long ones show the arguments of calls, and with them a token.
        options = ["--verbose", "--timeout=0", "--tb=short", "--numprocesses=0", "-p", "no:cacheprovider"]
        failed = pytest.main([str(Path(__file__).parent), *options], plugins=[Aim(target)])
    finally:
        clean = cleaned(target)
    sys.exit(0 if clean and not failed else 1)


if __name__ == "__main__":
    try:
        main()
    except ConfigurationError as error:
        sys.exit(str(error))
