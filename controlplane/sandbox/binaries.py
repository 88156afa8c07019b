"""Finds etcd and the Kubernetes programs, and installs them from conda-forge on first use."""

import asyncio
import fcntl
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from reconcilers.kube.errors import ConfigurationError

KUBERNETES = "1.34"
_PACKAGES = [f"kubernetes-server {KUBERNETES}.*", f"kubernetes-client {KUBERNETES}.*", "etcd"]


def program(name: str) -> Path:
    assets = os.environ.get("KUBEBUILDER_ASSETS")
    path = (Path(assets).absolute() if assets else _installed()) / name
    if not path.is_file():
        raise ConfigurationError(
            f"{path} does not exist: put it there, or unset KUBEBUILDER_ASSETS to have it installed"
        )
    return path


def _installed() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pilothouse"
    prefix = cache / f"kubernetes-{KUBERNETES}"
    complete = prefix / "complete"
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "install.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            print(f"Installing etcd and Kubernetes {KUBERNETES} into {prefix}", file=sys.stderr)
            shutil.rmtree(prefix, ignore_errors=True)
            with ThreadPoolExecutor(1) as thread:  # the caller's thread may be running an event loop
                thread.submit(asyncio.run, _install(prefix)).result()
            complete.touch()
    return prefix / "bin"


async def _install(prefix: Path) -> None:
    try:
        import rattler
    except ImportError:
        raise ConfigurationError("the sandbox needs an extra: pip install 'pilothouse[sandbox]'") from None
    try:
        host = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], _PACKAGES, virtual_packages=host)
        await rattler.install(records, prefix, show_progress=False)
    except Exception as error:  # rattler's errors share no base class
        raise ConfigurationError(
            f"cannot install etcd and Kubernetes from conda-forge: {' '.join(str(error).split())}; "
            "or set KUBEBUILDER_ASSETS to a folder that holds etcd, kube-apiserver and kubectl"
        ) from error
