"""Gives the dashboard, as the manager's sidecar, a token of its own account that expires.

The kubelet projects tokens only for a pod's one ServiceAccount. So every manager replica asks for the sidecar's, and
keeps it in a volume that the sidecar has mounted where a pod's token usually is.
"""

import asyncio
import tempfile
from pathlib import Path

import structlog

from reconcilers.kube import kubeconfig
from reconcilers.kube.client import Client
from reconcilers.kube.core import ServiceAccount
from reconcilers.kube.errors import ApiError
from reconcilers.kube.objects import Key
from reconcilers.runtime.process.tokens import AccountToken
from reconcilers.runtime.sdk.feature import Grant

log = structlog.get_logger()

ACCOUNT = "pilothouse-web"
GRANTS = (
    Grant(ServiceAccount.KIND, ("get",), True, (ACCOUNT,)),
    Grant(ServiceAccount.KIND, ("create",), True, (ACCOUNT,), "token"),
)
_RETRY_SECONDS = 5


async def keep_token(client: Client, namespace: str, folder: Path) -> None:
    token = AccountToken(client, Key(namespace, ACCOUNT))
    while True:
        try:
            await token.renew_if_due()
            await asyncio.to_thread(_store, folder, (await token.header()).removeprefix("Bearer "))
            await asyncio.sleep(token.seconds_until_renewal)
        except (ApiError, OSError) as error:
            log.warning("cannot renew the dashboard's token", error=str(error))
            await asyncio.sleep(_RETRY_SECONDS)


async def wait_for_token() -> None:
    """For the sidecar, which may start before the manager has written one."""
    path = _pods_files()[0]
    log.info("waiting for the manager to write the dashboard's token", path=str(path))
    while not await asyncio.to_thread(path.exists):  # noqa: ASYNC110
        await asyncio.sleep(0.5)


def _store(folder: Path, token: str) -> None:
    own_token, authority = _pods_files()
    # The token comes last, and each file whole, because the sidecar reads them at any moment.
    for name, text in ((authority.name, authority.read_text()), (own_token.name, token)):
        with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as draft:
            draft.write(text)
        Path(draft.name).replace(folder / name)


def _pods_files() -> tuple[Path, Path]:
    return kubeconfig.POD_FOLDER / "token", kubeconfig.POD_FOLDER / "ca.crt"
