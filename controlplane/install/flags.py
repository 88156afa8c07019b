"""The flags that describe an install. `manifests` and `doctor` share them, so one set serves both."""

import argparse
import os
import re
from collections.abc import Callable
from typing import Any

from django.core.management.base import CommandParser

from controlplane.command import add_selection_flags, selection_from
from controlplane.install.installation import MANAGER, PROJECT_PLACEHOLDER, Installation
from dashboard.web.settings import SETTINGS as WEB_SETTINGS
from reconcilers import registry
from reconcilers.kube.errors import ConfigurationError
from reconcilers.runtime.manager.controllers.serviceaccount_token import SERVICEACCOUNT_TOKEN
from reconcilers.runtime.manager.registry import Registry
from reconcilers.runtime.sdk.feature import Workload
from reconcilers.runtime.sdk.gates import FlagError, suggestion
from reconcilers.runtime.sdk.settings import NAMESPACE, Setting, Settings


def _matching(pattern: str, what: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise argparse.ArgumentTypeError(f"{text!r} is not {what}")
        return text

    return parse


namespace_name = _matching(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", "a namespace, such as pilothouse-system")
image_name = _matching(r"\w[\w./:@-]*", "an image, such as registry.example.com/pilothouse:0.3.0")
_project = _matching(r"[a-z][a-z0-9.:-]*", "a project ID, such as my-project")
_account = _matching(r"[\w.-]+@[\w.-]+\.gserviceaccount\.com", "like NAME@PROJECT.iam.gserviceaccount.com")


def pod_port(text: str) -> int:
    if not text.isdecimal() or not 1024 <= int(text) <= 65535:
        raise argparse.ArgumentTypeError(f"{text!r}: write a port from 1024 to 65535")
    return int(text)


def add_namespace_flag(parser: CommandParser) -> None:
    parser.add_argument(
        "--namespace",
        type=namespace_name,
        default=Settings(os.environ).namespace,
        help=f"Pilothouse's own; default: {NAMESPACE.name}, else {NAMESPACE.default}",
    )


def add_installation_flags(parser: CommandParser) -> None:
    add_selection_flags(parser)
    add_namespace_flag(parser)
    add = parser.add_argument
    project = os.environ.get("GOOGLE_CLOUD_PROJECT", "").strip() or PROJECT_PLACEHOLDER
    add("--project", type=_project, default=project, help="default: GOOGLE_CLOUD_PROJECT")
    account: dict[str, Any] = {"type": _account, "metavar": "EMAIL"}
    add("--google-service-account", help="the manager's, through Workload Identity", **account)
    for workload in registry.load().workloads:
        summary = f"that of {workload.name}; default: the manager's"
        add(
            f"--{workload.role}-google-service-account",
            dest=_account_option(workload),
            help=summary,
            **account,
        )


def _account_option(workload: Workload) -> str:
    return f"{workload.role}_google_service_account"


def installation_from(options: dict[str, Any]) -> Installation:
    # Last in the list, so that only an entry that names it turns it off.
    controllers = ",".join(options["controllers"] or ["*"])
    if "*" not in map(str.strip, controllers.split(",")):
        controllers += f",{SERVICEACCOUNT_TOKEN.name}"
    selection = selection_from(registry.load(), {**options, "controllers": [controllers]})
    flags = [f"--controllers={controllers}", f"--cloud-provider={options['cloud_provider']}"]
    if options["feature_gates"]:
        flags.append(f"--feature-gates={','.join(options['feature_gates'])}")
    manager = options["google_service_account"]
    accounts = {MANAGER: manager}
    for workload in selection.registry.workloads:
        accounts[workload.name] = options[_account_option(workload)] or manager
    return Installation(
        selection,
        options["namespace"],
        tuple(flags),
        project=options["project"],
        google_accounts={name: email for name, email in accounts.items() if email},
    )


def declared_settings(known: Registry) -> dict[str, Setting[Any]]:
    of_workloads = (setting for each in known.workloads for setting in each.settings)
    return {each.name: each for each in (*known.settings, *of_workloads, *WEB_SETTINGS)}


def settings_from(known: Registry, pairs: list[str]) -> dict[str, str]:
    """A misspelt name or a wrong value is refused here, and not by a pod that then crashes."""
    declared = declared_settings(known)
    chosen = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals:
            raise FlagError(f"--set {pair!r}: write NAME=VALUE")
        if name == NAMESPACE.name:
            raise FlagError(f"--set {name}: use --namespace instead")
        if name not in declared:
            raise FlagError(f"--set: unknown setting {name!r}{suggestion(name, tuple(declared))}")
        try:
            Settings({name: value})[declared[name]]
        except ConfigurationError as error:
            raise FlagError(f"--set {error}") from None
        chosen[name] = value
    return chosen
