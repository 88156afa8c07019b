"""`pilothouse cleanup`, which the DomainMapping feature brings."""

import argparse

from django.core.management.base import CommandError, CommandParser

from controlplane.command import AsyncCommand
from reconcilers.domainmapping.leftovers import IN_USE, find_leftovers, named
from reconcilers.domainmapping.serving import runs_separately
from reconcilers.domainmapping.settings import DOMAIN_MAPPING, DomainMappingSettings
from reconcilers.kube.client import connect
from reconcilers.kube.core import Lease
from reconcilers.kube.errors import ApiError
from reconcilers.runtime.sdk.control_plane import CONTROL_PLANE_KEY, ControlPlane


class Command(AsyncCommand):
    help = "Remove what a separate DomainMapping webhook of Knative Serving left behind."
    default_log_level = "error"

    def add_arguments(self, parser: CommandParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("--dry-run", action="store_true", help="list what would be removed")
        parser.add_argument(
            "--force", action="store_true", help="even if a Serving older than 1.11 still uses it"
        )

    async def run(self, flags: argparse.Namespace) -> None:
        async with connect(flags.kubeconfig, "pilothouse-cleanup", context=flags.context) as client:
            settings, faults = DOMAIN_MAPPING.read(await client.get(ControlPlane, CONTROL_PLANE_KEY))
            if faults:
                raise CommandError("correct the ControlPlane first: " + "; ".join(map(str, faults)))
            namespace = (settings or DomainMappingSettings()).serving_namespace
            leases, _ = await client.list(Lease, namespace)
            leftovers = await find_leftovers(client.get, namespace, leases)
            if not leftovers:
                self.stdout.write(f"Nothing to remove (Serving's namespace is {namespace}).")
            refuse = runs_separately(leases) and not flags.force
            for each in leftovers:
                if refuse or flags.dry_run:
                    self.stdout.write(f"{'in use:' if refuse else 'would remove'} {named(each)}")
                    continue
                try:
                    await client.delete(each.KIND, each.key, uid=each.metadata.uid)
                except ApiError as error:
                    # Going on could take the server from a configuration that still sends writes to it.
                    raise CommandError(f"stopped at {named(each)}: {error}") from None
                self.stdout.write(f"removed {named(each)}")
            if refuse:
                raise CommandError(f"nothing was removed: {IN_USE}")
