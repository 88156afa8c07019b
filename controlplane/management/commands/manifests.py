import os
from typing import Any

import yaml
from django.core.management.base import CommandParser

from controlplane.command import PlainCommand, add_selection_flags, selection_from
from controlplane.install.crds import crds
from controlplane.install.rbac import manager_rbac
from reconcilers import registry
from reconcilers.runtime.settings import Settings


class Command(PlainCommand):
    help = "Print the install as YAML, generated from the descriptors. Needs no cluster."

    def add_arguments(self, parser: CommandParser) -> None:
        add_selection_flags(parser)
        parser.add_argument("--crds", action="store_true", help="print the CRDs alone")

    def handle(self, *args: Any, **options: Any) -> None:
        selection = selection_from(registry.load(), options)
        documents = crds(selection.registry)
        if not options["crds"]:
            namespace = Settings(os.environ).namespace
            documents.insert(0, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
            documents += manager_rbac(selection.enabled, namespace, per_controller=True)
        self.stdout.write(yaml.safe_dump_all(documents, sort_keys=False), ending="")
