"""Builds the Dockerfile with buildah, and runs containers of the result with bubblewrap. Both need root here.

No registry is asked for the base. Its stand-in is this machine's Debian with conda-forge's Python in /usr/local.
"""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tomllib
from contextlib import suppress
from pathlib import Path

import psutil

from tests.e2e.pods import ROOT, Container
from tests.production.tools import python

PYTHON = re.search(r"BASE=python:([\d.]+)-slim", (ROOT / "Dockerfile").read_text())[1]


def run(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{argv}:\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return done.stdout


class Image:
    """`root` is its file system, and `config` has its Env, User, Entrypoint and Cmd."""

    def __init__(self, root, config):
        self.root, self.config = root, config

    def argv(self, command, env=None, mounts=()):
        """The command as process 1, read-only, as the image's user and with no capability."""
        env = dict(each.split("=", 1) for each in self.config["Env"]) | {"HOME": "/"} | (env or {})
        user, group = self.config["User"].split(":")
        return [
            *("bwrap", "--bind", self.root, "/", "--proc", "/proc", "--dev", "/dev", "--chdir", "/"),
            *("--ro-bind", "/etc/hosts", "/etc/hosts", *mounts, "--remount-ro", "/"),
            *("--unshare-pid", "--as-pid-1", "--unshare-ipc", "--clearenv"),
            *(word for each in env.items() for word in ("--setenv", *each)),
            *("setpriv", f"--reuid={user}", f"--regid={group}", "--clear-groups", "--no-new-privs"),
            *("--inh-caps=-all", "--bounding-set=-all", *command),
        ]


class Builder:
    def __init__(self, folder):
        assert os.geteuid() == 0, "building and running the image needs root"
        self._folder = folder
        self._make_base()
        self._download_wheels()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        # The vfs driver keeps a whole copy of each layer, which comes to gigabytes.
        shutil.rmtree(self._folder)

    def build(self, name, context):
        # With the wheels mounted in, the build needs no network.
        mounts = [
            f"--volume={self._folder / 'wheels'}:/wheels:ro",
            f"--volume={self._folder / 'pip.conf'}:/etc/pip.conf:ro",
        ]
        flags = ["--isolation=chroot", "--pull=never", "--build-arg=BASE=localhost/base", f"--tag={name}"]
        self._buildah("build", *flags, *mounts, context)
        root = self._buildah("mount", self._buildah("from", "--pull=never", name))
        return Image(root, json.loads(self._buildah("inspect", "--type=image", name))["OCIv1"]["config"])

    def _buildah(self, *args):
        store = [f"--root={self._folder / 'store'}", f"--runroot={self._folder / 'run'}"]
        # Its steps would inherit this machine's settings for pip and for proxies.
        return run("buildah", "--storage-driver=vfs", *store, *args, env={"PATH": os.environ["PATH"]}).strip()

    def _make_base(self):
        container = self._buildah("from", "scratch")
        root, release = (
            self._buildah("mount", container),
            platform.freedesktop_os_release()["VERSION_CODENAME"],
        )
        where = ("Origin: Debian", f"Release: {release}", "Component: main", "Created-By: Packages")
        mirror = run("apt-get", "indextargets", "--format=$(REPO_URI)", *where).split()[0]
        (options := self._folder / "apt.conf").write_text(run("apt-config", "dump", "Acquire"))
        # gRPC needs libstdc++, which the real base has for apt.
        run(
            "mmdebstrap",
            "--variant=essential",
            "--include=libstdc++6",
            f"--aptopt={options}",
            release,
            root,
            mirror,
        )
        run("cp", "--archive", f"{python(PYTHON).parent}/.", f"{root}/usr/local")
        run("sed", "-i", "1c#!/usr/local/bin/python", f"{root}/usr/local/bin/pip")
        self._buildah("config", "--env=PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", container)
        self._buildah("commit", "--rm", container, "localhost/base")

    def _download_wheels(self):
        download = [sys.executable, "-m", "pip", f"--python={python(PYTHON) / 'python'}", "download"]
        download += ["--only-binary=:all:", f"--dest={self._folder / 'wheels'}"]
        backend = tomllib.loads((ROOT / "pyproject.toml").read_text())["build-system"]["requires"]
        run(*download, "--no-deps", f"--requirement={ROOT / 'requirements.txt'}")
        run(*download, f"--constraint={ROOT / 'requirements-dev.txt'}", *backend)
        (self._folder / "pip.conf").write_text("[global]\nno-index = true\nfind-links = /wheels\n")


class ImageContainer(Container):
    """A container of an Image, with its volumes at the paths that a pod has. It shares this machine's network."""

    def argv(self, command):
        mounts = []
        for mount in self.spec["volumeMounts"]:
            folder, read_only = self.folder_of(mount), mount.get("readOnly")
            folder.chmod(0o755 if read_only and not self.is_shared(mount) else 0o1777)
            # /var/run is a link to /run, and bubblewrap would follow it outside the image.
            path = re.sub("^/var/run/", "/run/", mount["mountPath"])
            # The mount points that bubblewrap makes are closed to all but root.
            Path(self.programs.root + path).mkdir(parents=True, exist_ok=True)
            mounts += ["--ro-bind" if read_only else "--bind", folder, path]
        return self.programs.argv(command, self.env, mounts)

    def exec(self, *command):
        """Like `kubectl exec`. Returns the output of a command that succeeds."""
        return run(*self.argv(command), timeout=180)

    @property
    def first_process(self):
        (child,) = psutil.Process(self.pid).children()
        return child

    def signal(self, number):
        # bubblewrap passes no signal on.
        if self.returncode is None:
            with suppress(psutil.NoSuchProcess, ValueError):
                self.first_process.send_signal(number)
