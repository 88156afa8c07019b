import argparse
import os
from pathlib import Path

from django.core.management.base import CommandParser

from controlplane.asgi import application
from controlplane.command import AsyncCommand, address, stop_on_signals
from dashboard.features import feature_pages
from dashboard.model.cluster import follow
from dashboard.web.auth.credentials import SignInLink, Site
from dashboard.web.auth.oidc import Provider
from dashboard.web.server import serve
from dashboard.web.settings import OIDC_ISSUER_URL, PATH_PREFIX, SETTINGS
from reconcilers import registry
from reconcilers.kube.client import connect
from reconcilers.kube.errors import ConfigurationError
from reconcilers.runtime.manager import sidecar
from reconcilers.runtime.sdk.gates import FlagError
from reconcilers.runtime.sdk.settings import Settings


class Command(AsyncCommand):
    help = "Serve the REST API and the live dashboard."

    def add_arguments(self, parser: CommandParser) -> None:
        super().add_arguments(parser)
        add = parser.add_argument
        add("--address", type=address, default="127.0.0.1:8080", help="default: 127.0.0.1:8080")
        add("--tls-cert-file", metavar="FILE", help="serve HTTPS with this PEM certificate chain")
        add("--tls-private-key-file", metavar="FILE", help="the certificate's PEM key")
        add("--sign-in-token-file", metavar="FILE", help="print a link that signs in once, with this token")
        add("--sidecar", action="store_true", help="in the manager's pod, wait for the token that it writes")
        for setting in SETTINGS:
            flag = setting.name.removeprefix("PILOTHOUSE_").lower().replace("_", "-")
            add(
                f"--{flag}",
                dest=setting.name,
                metavar=flag.rpartition("-")[2].upper(),
                help=f"default: {setting.name}",
            )

    async def run(self, flags: argparse.Namespace) -> None:
        tls = (flags.tls_cert_file, flags.tls_private_key_file)
        if any(tls) and not all(tls):
            raise FlagError("give both --tls-cert-file and --tls-private-key-file, or neither")
        link = SignInLink(_read_token(flags.sign_in_token_file)) if flags.sign_in_token_file else None
        given = {each.name: value for each in SETTINGS if (value := getattr(flags, each.name)) is not None}
        settings = Settings({**os.environ, **given})
        prefix, provider = settings[PATH_PREFIX], Provider(settings) if settings[OIDC_ISSUER_URL] else None
        if flags.sidecar:
            await sidecar.wait_for_token()
        loaded = registry.load()
        models = [each.model for each in feature_pages(loaded).values() if each.model]
        async with (
            connect(flags.kubeconfig, "pilothouse-dashboard", context=flags.context) as client,
            follow(client, loaded, settings, models) as model,
        ):
            host, port = flags.address
            stop = stop_on_signals()
            async with serve(application(Site(model, link, provider)), host, port, *tls) as url:
                self.stdout.write(
                    f"Sign in: {url}{prefix}/sign-in/?code={link.code}"
                    if link
                    else f"Dashboard: {url}{prefix}/"
                )
                self.stdout.flush()
                await stop.wait()


def _read_token(path: str) -> str:
    try:
        token = Path(path).read_text(encoding="utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise ConfigurationError(f"cannot read --sign-in-token-file {path}: {error.strerror}") from None
    if not token:
        raise ConfigurationError(f"--sign-in-token-file {path} is empty; put a Kubernetes token in it")
    return token
