"""What to do about each reason that an AlloyDB object can show. One reason covers many cases, so most look closer."""

import re
import shlex

from reconcilers.alloydb.adapters import ADAPTERS
from reconcilers.alloydb.annotations import ACTUATION_MODE, DELETION_POLICY
from reconcilers.alloydb.records import pinned_name
from reconcilers.alloydb.types import Resource
from reconcilers.api import Fault, NextStep
from reconcilers.cloud.errors import google_step

_OBJECT = "{kind} {name} -n {namespace}"
_ALL = ",".join(shape.KIND.plural for shape in ADAPTERS)


def _update_failed(fault: Fault[Resource]) -> str:
    if re.match(r"(spec|metadata)\.", fault.message):
        return f"Correct the field that the message names: kubectl edit {_OBJECT}"
    return (
        google_step(fault.message, "AlloyDB")
        or "Do what the message says. It is tried again when the spec changes."
    )


def _delete_failed(fault: Fault[Resource]) -> str:
    return google_step(fault.message, "AlloyDB") or (
        "Remove what the message names. Or, to keep the resource and drop only the object: "
        f"kubectl annotate --overwrite {_OBJECT} {DELETION_POLICY}=abandon"
    )


def _protected(fault: Fault[Resource]) -> str:
    lift = re.search(r"run `(kubectl [\w ./-]+)`", fault.message)
    return (
        f"Its resource still runs. If you mean to delete that, lift the protection: {lift[1]}" if lift else ""
    )


def _data_lost(fault: Fault[Resource]) -> str:
    # Only the end of the message is the controller's own for certain.
    if step := re.search(
        r"To (restore the newest backup|accept a new \w+ without that data): kubectl [^$`;|&]*$",
        fault.message.rpartition(". ")[2],
    ):
        first = (
            "Have the cluster that took its name deleted. " if "has taken the name" in fault.message else ""
        )
        return f"Nothing is created until you choose. {first}{step[0]}"
    return "Nothing is created until you choose one of the ways that the message gives."


def _missing_secret(fault: Fault[Resource]) -> str:
    written = ADAPTERS[type(fault.object)].written(fault.object)
    source = next(value.secret_key_ref for field, value in written.items() if field.secret)
    create = f"kubectl create secret generic {{subject}} -n {{namespace}} --from-literal={shlex.quote(source.key)}="
    if pinned_name(fault.object):
        return (
            "The database is in use with a password already, and any other value would replace it. "
            f'Put that password in the variable PASSWORD, then create the Secret: {create}"${{PASSWORD:?}}"'
        )
    return (
        "Create the Secret with a new random password. If the user exists in AlloyDB already, give its password "
        f'instead, or it is replaced: {create}"$(openssl rand -hex 16)"'
    )


NEXT_STEPS: dict[str, NextStep] = {
    "Updating": "Wait: AlloyDB runs one operation a cluster at a time, and one can take many minutes.",
    "Deleting": "Wait: the object goes once AlloyDB says that the resource is gone.",
    "UpdateFailed": _update_failed,
    "DeleteFailed": _delete_failed,
    "DeletionProtected": _protected,
    "DeletionProtected/Namespace": (
        "To keep the databases that are left, and let the namespace go: "
        f"kubectl annotate --overwrite {_ALL} --all -n {{namespace}} {DELETION_POLICY}=abandon"
    ),
    "DataLost": _data_lost,
    "DependencyNotFound": f"Create the object that the message names, or correct the reference: kubectl edit {_OBJECT}",
    "DependencyNotFound/Secret": _missing_secret,
    "DependencyNotReady": "Look at what the message names. This object goes on by itself once that is ready.",
    "DependencyInvalid": f"Correct the object that the message names, or the reference: kubectl edit {_OBJECT}",
    "ConnectionSecretPending": "If it lasts, turn the controller on: --controllers='*,alloydb-connection-controller'",
    "ConnectionSecretFailed": "Mend what the message names, or name another Secret in the annotation.",
    "Paused": f"Review the pending change, then let it through: kubectl annotate {_OBJECT} {ACTUATION_MODE}-",
}
