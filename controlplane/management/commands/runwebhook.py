import argparse
import contextlib
import os

import structlog
from django.core.management.base import CommandParser
from yarl import URL

from controlplane.command import AsyncCommand, add_selection_flags, address, selection_from, stop_on_signals
from controlplane.webhook import identity
from controlplane.webhook.process import WebhookProcess
from reconcilers import registry
from reconcilers.kube.client import connect
from reconcilers.runtime.sdk.settings import Settings

log = structlog.get_logger()


class Command(AsyncCommand):
    help = "Run the admission webhook, for the ControlPlane and the types of the controllers that the flags enable."

    def add_arguments(self, parser: CommandParser) -> None:
        super().add_arguments(parser)
        add_selection_flags(parser)
        add = parser.add_argument
        add(
            "--address",
            type=address,
            default=f"127.0.0.1:{identity.LOCAL_PORT}",
            help="for reviews and probes, by TLS",
        )
        add(
            "--url",
            type=_url,
            help=f"where the API server reaches it; default: the Service {identity.SERVICE}",
        )

    async def run(self, flags: argparse.Namespace) -> None:
        selection = selection_from(registry.load(), vars(flags))
        settings = Settings(os.environ)
        for setting in selection.registry.settings:
            settings[setting]  # a wrong value stops the start, not a later review
        stop = stop_on_signals()
        async with connect(flags.kubeconfig, "pilothouse-webhook", context=flags.context) as client:
            if flags.url is None and flags.address[0] in ("127.0.0.1", "::1", "localhost"):
                log.warning("a Service cannot reach a loopback address; give --url, or change --address")
            await WebhookProcess(client, selection, settings, flags.url).run(flags.address, stop)


def _url(text: str) -> URL:
    with contextlib.suppress(ValueError):
        url = URL(text)
        extras = url.user or url.password or url.query_string or url.fragment or url.path != "/"
        if url.scheme == "https" and url.host and url.port and not extras:
            return url.origin()
    raise argparse.ArgumentTypeError(
        f"write https://HOST:PORT and no more, such as https://127.0.0.1:{identity.LOCAL_PORT}"
    )
