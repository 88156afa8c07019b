"""What our commands share: flags, logging, the event loop, signals and one-line errors."""

import argparse
import asyncio
import signal
from collections.abc import Callable
from typing import Any, TypeVar

import uvloop
from django.core.management.base import BaseCommand, CommandError, CommandParser

from controlplane.version import version_line
from reconcilers.kube.errors import ApiError, ConfigurationError
from reconcilers.runtime.manager.registry import Registry
from reconcilers.runtime.manager.selection import CLOUD_PROVIDERS, Selection, select
from reconcilers.runtime.process.http.listening import every_interface
from reconcilers.runtime.process.logs import LEVELS, configure_logging
from reconcilers.runtime.sdk.gates import FlagError
from reconcilers.runtime.sdk.settings import parse_bool, parse_duration

V = TypeVar("V")


class PlainCommand(BaseCommand):
    """Implement `handle`. A wrong flag exits 2 and a wrong set-up exits 1, each with one line."""

    requires_system_checks: list[str] = []
    suppressed_base_arguments = {
        "--version",
        "--verbosity",
        "--settings",
        "--pythonpath",
        "--traceback",
        "--no-color",
        "--force-color",
    }

    def get_version(self) -> str:
        """For `--version`, which would otherwise give Django's."""
        return version_line()

    def execute(self, *args: Any, **options: Any) -> str | None:
        try:
            return super().execute(*args, **options)
        except FlagError as error:
            raise CommandError(str(error), returncode=2) from None
        except (ConfigurationError, ApiError) as error:
            raise CommandError(str(error)) from None


class AsyncCommand(PlainCommand):
    """Implement `run`. It has `--kubeconfig`, `--context` and `--log-level`; call `super().add_arguments`."""

    default_log_level = "info"

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--kubeconfig", help="default: KUBECONFIG, else the pod's account, else ~/.kube/config"
        )
        parser.add_argument("--context", help="the kubeconfig's context to use; default: its current one")
        parser.add_argument("--log-level", choices=LEVELS, default=self.default_log_level)

    def handle(self, *args: Any, **options: Any) -> None:
        configure_logging(options["log_level"])
        uvloop.run(self.run(argparse.Namespace(**options)))

    async def run(self, flags: argparse.Namespace) -> None:
        raise NotImplementedError


def stop_on_signals() -> asyncio.Event:
    """For servers: an event that SIGTERM and SIGINT set."""
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


def address(text: str) -> tuple[str, int]:
    """The type of `--address HOST:PORT`. With no host, it means every interface, over IPv4 and IPv6."""
    host, colon, port = text.rpartition(":")
    if not colon or not port.isdecimal() or int(port) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is no address; write HOST:PORT, such as 127.0.0.1:8080")
    return host.strip("[]") or every_interface(), int(port)


def _flag_type(parse: Callable[[str], V]) -> Callable[[str], V]:
    def checked(text: str) -> V:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(f"{text!r}: {error}") from None

    return checked


boolean = _flag_type(parse_bool)
duration = _flag_type(parse_duration)


def add_selection_flags(parser: CommandParser) -> None:
    parser.add_argument(
        "--controllers",
        action="append",
        metavar="LIST",
        help="'*' is all that are on by default, 'name' turns one on and '-name' turns one off (default: *)",
    )
    parser.add_argument(
        "--feature-gates",
        action="append",
        metavar="LIST",
        help="Name=true or Name=false; also AllAlpha, AllBeta",
    )
    parser.add_argument("--cloud-provider", choices=CLOUD_PROVIDERS, default="gcp", help="default: gcp")


def selection_from(registry: Registry, options: dict[str, Any]) -> Selection:
    controllers = ",".join(options["controllers"] or ["*"])
    return select(registry, controllers, ",".join(options["feature_gates"] or []), options["cloud_provider"])
