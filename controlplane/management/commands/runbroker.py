import argparse
import asyncio
import contextlib
import gc
import os
import resource

from django.core.management.base import CommandParser

from controlplane.command import AsyncCommand, address, stop_on_signals
from dataplane.process import ROLES, DataPlane
from dataplane.telemetry.tracing import tracer_from
from reconcilers.cloud.credentials import find_project
from reconcilers.cloud.pubsub import open_pubsub
from reconcilers.eventing.data_plane_settings import SETTINGS
from reconcilers.kube.cache import Cache
from reconcilers.kube.client import connect
from reconcilers.runtime.sdk.settings import Settings, parse_list


class Command(AsyncCommand):
    help = "Run the event data plane. Any number of replicas share the work."

    def add_arguments(self, parser: CommandParser) -> None:
        super().add_arguments(parser)
        add = parser.add_argument
        add(
            "--address",
            type=address,
            default="127.0.0.1:8080",
            help="for events, /healthz, /readyz and /metrics",
        )
        add("--metrics-address", type=address, help="serve /metrics here instead, out of the senders' reach")
        add("--roles", type=_roles, default=ROLES, metavar="LIST", help=f"default: {','.join(ROLES)}")
        add("--project", help="default: GOOGLE_CLOUD_PROJECT, else the default credentials' project")

    async def run(self, flags: argparse.Namespace) -> None:
        stop = stop_on_signals()
        async with (
            connect(flags.kubeconfig, "pilothouse-broker", context=flags.context) as client,
            Cache(client) as cache,
        ):
            settings = Settings(os.environ, await asyncio.to_thread(find_project, flags.project, os.environ))
            for setting in SETTINGS:
                settings[setting]  # a wrong value stops the start
            tracer = tracer_from(os.environ)
            async with open_pubsub(settings) as pubsub:
                # A replica that cannot sign in must not turn ready, or a rollout would replace those that work.
                await pubsub.sign_in()
                data_plane = DataPlane(client, cache, pubsub, settings, flags.roles, tracer)
                _tune_process()
                await data_plane.run(flags.address, flags.metrics_address, stop)
            if tracer:
                await asyncio.to_thread(tracer.close)


def _roles(text: str) -> tuple[str, ...]:
    chosen = set(parse_list(text.lower()))
    if not chosen or chosen - set(ROLES):
        raise argparse.ArgumentTypeError(f"{text!r}: choose from {', '.join(ROLES)}")
    return tuple(role for role in ROLES if role in chosen)


def _tune_process() -> None:
    # Each delivery in flight holds a socket, and the usual soft limit is 1,024.
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    # Thousands of short tasks are alive at once, and the collector's defaults would walk them over and over.
    gc.freeze()
    gc.set_threshold(20_000, 10, 10)
