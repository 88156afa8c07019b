import argparse
import asyncio
import os
from functools import cached_property
from pathlib import Path
from typing import Any

from django.core.management.base import CommandError, CommandParser

from controlplane.command import (
    AsyncCommand,
    add_selection_flags,
    address,
    boolean,
    duration,
    selection_from,
    stop_on_signals,
)
from controlplane.listing import help_text
from reconcilers import registry
from reconcilers.cloud.credentials import find_project
from reconcilers.kube.client import connect
from reconcilers.kube.errors import ApiError, ConfigurationError
from reconcilers.runtime.manager import sidecar
from reconcilers.runtime.manager.leader import LeadershipLost, Timing
from reconcilers.runtime.manager.manager import Manager, Options
from reconcilers.runtime.manager.registry import Registry
from reconcilers.runtime.manager.selection import Selection
from reconcilers.runtime.manager.server import serve
from reconcilers.runtime.process.logs import describe
from reconcilers.runtime.process.serving import running
from reconcilers.runtime.sdk.gates import FlagError
from reconcilers.runtime.sdk.settings import Settings, parse_list


class Command(AsyncCommand):
    help = "Run the controllers, behind one Lease."

    @cached_property
    def _registry(self) -> Registry:
        return registry.load()

    def add_arguments(self, parser: CommandParser) -> None:
        super().add_arguments(parser)
        add_selection_flags(parser)
        parser.formatter_class = argparse.RawDescriptionHelpFormatter
        parser.epilog = help_text(self._registry)
        add = parser.add_argument
        switch: dict[str, Any] = {"type": boolean, "nargs": "?", "const": True, "metavar": "BOOL"}
        add("--address", type=address, default="127.0.0.1:8081", help="for /healthz, /readyz and /metrics")
        add("--project", help="default: GOOGLE_CLOUD_PROJECT, else the default credentials' project")
        add("--namespace", action="append", default=[], help="reconcile only here; repeat it or use commas")
        add("--use-service-account-credentials", default=False, help="one identity a controller", **switch)
        add(
            "--sidecar-token-dir",
            type=Path,
            metavar="DIR",
            help="in a pod, keep a token for the dashboard there",
        )
        add("--leader-elect", default=True, help="default: true", **switch)
        add(
            "--leader-elect-lease-duration", type=duration, default="15s", metavar="TIME", help="default: 15s"
        )
        add(
            "--leader-elect-renew-deadline", type=duration, default="10s", metavar="TIME", help="default: 10s"
        )
        add("--leader-elect-retry-period", type=duration, default="2s", metavar="TIME", help="default: 2s")

    async def run(self, flags: argparse.Namespace) -> None:
        selection = selection_from(self._registry, vars(flags))
        options = _options(flags, selection)
        needs_project = any(each.needs_project for each in selection.enabled)
        project = (flags.project or os.environ.get("GOOGLE_CLOUD_PROJECT", "")).strip()
        if needs_project:
            way_out = "run with --cloud-provider=none"
            project = await asyncio.to_thread(find_project, flags.project, os.environ, way_out)
        settings = Settings(os.environ, project)
        for descriptor in selection.enabled:
            for setting in descriptor.settings:
                settings[setting]  # a wrong value stops the start, not a later pass

        stop = stop_on_signals()
        async with connect(flags.kubeconfig, context=flags.context) as client:
            manager = Manager(client, selection, settings, options)
            folder = flags.sidecar_token_dir
            beside = [sidecar.keep_token(client, settings.namespace, folder)] if folder else []
            async with serve(manager, *flags.address):
                try:
                    async with running(*beside):
                        await manager.run(stop)
                except BaseExceptionGroup as group:
                    if lost := group.subgroup(LeadershipLost):
                        raise CommandError(f"lost leadership: {describe(lost)}") from None
                    if refusal := group.subgroup((ConfigurationError, ApiError)):
                        raise ConfigurationError(describe(refusal)) from None
                    raise


def _options(flags: argparse.Namespace, selection: Selection) -> Options:
    timing = Timing(
        flags.leader_elect_lease_duration, flags.leader_elect_renew_deadline, flags.leader_elect_retry_period
    )
    if not timing.lease_seconds > timing.renew_deadline > timing.retry_seconds > 0:
        raise FlagError(
            "the --leader-elect times must fall in this order: lease duration, renew deadline, retry period"
        )
    if flags.use_service_account_credentials and not any(
        each.requires_special_handling for each in selection.enabled
    ):
        raise FlagError(
            "--use-service-account-credentials needs serviceaccount-token-controller in --controllers"
        )
    namespaces = tuple(dict.fromkeys(parse_list(",".join(flags.namespace))))
    return Options(timing if flags.leader_elect else None, flags.use_service_account_credentials, namespaces)
