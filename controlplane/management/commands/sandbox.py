from pathlib import Path
from typing import Any

from django.core.management.base import CommandParser

from controlplane.command import PlainCommand
from controlplane.sandbox import Sandbox
from controlplane.sandbox.foreground import supervise, until_signalled


class Command(PlainCommand):
    help = "Run etcd, kube-apiserver and the Pub/Sub and AlloyDB emulators on loopback, until stopped."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--dir", type=Path, required=True, help="for its files; DIR/env appears when it is ready"
        )
        parser.add_argument("--no-crds", action="store_true", help="do not install our CRDs")
        parser.add_argument(
            "--controller-manager",
            action="store_true",
            help="also run Kubernetes' garbage collector, namespace deletion and ClusterRole aggregation",
        )

    def handle(self, *args: Any, **options: Any) -> None:
        sandbox = Sandbox(
            options["dir"], not options["no_crds"], controller_manager=options["controller_manager"]
        )
        with until_signalled(), sandbox:
            self.stdout.write(f"The sandbox is ready. In another shell: source {sandbox.directory / 'env'}")
            self.stdout.flush()
            supervise(sandbox.cluster.processes.values())
