"""The real programs that the production tests run. Each is fetched on first use, most from conda-forge.

`python -m tests.production.tools python 3.15` prints the folder of that version, and so does `kubernetes 1.33`.
"""

import fcntl
import re
import subprocess
import sys

from controlplane.sandbox.binaries import cache_folder, installed, kubernetes

_PACKAGES = {
    "helm": "kubernetes-helm 4.*",
    "traefik": "traefik 3.7.*",
    "lua": "lua 5.*",
}


def tool(name):
    if name in ("prometheus", "promtool"):
        # conda-forge's Prometheus lacks promtool.
        return _from_debian("prometheus") / "usr" / "bin" / name
    package = _PACKAGES[name]
    return installed(package.replace(" ", "-").removesuffix(".*"), [package]) / name


def glewlwyd():
    """The root that holds this OpenID Connect provider, and those of its libraries that the machine lacks."""
    return _from_debian("glewlwyd", with_dependencies=True)


def _from_debian(package, with_dependencies=False):
    """The root under which it is unpacked. Installing it would start a server."""
    folder = cache_folder() / f"debian-{package}"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "complete").exists():
            plan = ["apt-get", "install", "--simulate", "--no-install-recommends", package]
            needed = (
                re.findall(r"(?m)^Inst (\S+)", subprocess.check_output(plan, text=True))
                if with_dependencies
                else []
            )
            subprocess.run(["apt-get", "download", "-qq", *{package, *needed}], cwd=folder, check=True)
            for each in sorted(folder.glob("*.deb")):
                subprocess.run(["dpkg-deb", "--extract", each, folder], check=True)
            (folder / "complete").touch()
    return folder


def python(version):
    """The `bin` of a CPython with the usual ABI. conda-forge has a free-threaded one too."""
    abi = f"python_abi {version}.* *_cp{version.replace('.', '')}"
    return installed(f"python-{version}", [f"python {version}.*", abi, "pip"])


if __name__ == "__main__":
    print({"python": python, "kubernetes": kubernetes}[sys.argv[1]](sys.argv[2]))
