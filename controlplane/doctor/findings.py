"""What a check is given, and what it says."""

from collections.abc import AsyncIterator, Callable, Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from controlplane.install.installation import Installation
from reconcilers.kube.client import Client
from reconcilers.kube.core import Deployment

REAPPLY = "apply `pilothouse manifests` again, from this version and with the flags of the install"


class Finding(NamedTuple):
    result: Literal["ok", "skipped", "warning", "failed"]
    message: str
    fix: str = ""


@dataclass(frozen=True)
class Patient:
    client: Client
    install: Installation
    # The manager's Deployment. None before the install.
    manager: Deployment | None


Check = Callable[[Patient], AsyncIterator[Finding]]


def some(names: Iterable[str], most: int = 6) -> str:
    listed = list(dict.fromkeys(names))
    return ", ".join(listed[:most]) + (f" and {len(listed) - most} more" if len(listed) > most else "")
