"""The code of earlier releases, for tests and benchmarks that run it beside today's."""

import io
import subprocess
import tarfile
import tempfile
from functools import cache
from pathlib import Path

FIRST_RELEASE = "c8f47a3"
LAST_RELEASE = "bf422db"
# `make test` has to pass in a shallow clone, so tests/conftest.py turns this off for its tests.
may_unpack = True
_CHECKOUT = Path(__file__).parents[1]


@cache
def _unpacked(commit):
    archive = subprocess.run(["git", "archive", commit], cwd=_CHECKOUT, capture_output=True)
    if archive.returncode:
        raise RuntimeError(f"this clone lacks the commit {commit}; run `git fetch --unshallow`")
    folder = tempfile.TemporaryDirectory(prefix=f"pilothouse-{commit}-")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder.name, filter="data")
    return folder


def files_of(commit):
    """A folder with the commit's files, which lasts as long as this process. Run its `manage.py` from there."""
    assert may_unpack, "a test that needs an earlier commit must be marked `slow`"
    return Path(_unpacked(commit).name)


def first_release():
    return files_of(FIRST_RELEASE)
