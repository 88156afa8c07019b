"""Prints the manifests, and applies them as docs/install.md says."""

import subprocess
import sys

from tests.e2e.pods import APPLY, ROOT


def manifests(*flags, source=ROOT):
    argv = [sys.executable, "manage.py", "manifests", "--skip-crds=none", *flags]
    return subprocess.run(argv, cwd=source, stdout=subprocess.PIPE, text=True, check=True).stdout


def install(sandbox, image, *flags, source=ROOT):
    """With the settings that lead the pods to the sandbox's emulators."""
    for_pods = sandbox.env.keys() - {"KUBECONFIG", "GOOGLE_CLOUD_PROJECT", "PILOTHOUSE_NAMESPACE"}
    if source != ROOT:
        for_pods -= {
            "PILOTHOUSE_PUBSUB_QUOTA",
            "PILOTHOUSE_REST_EMULATOR_HOST",
        }  # no earlier release knows them
    settings = [f"--set={name}={sandbox.env[name]}" for name in sorted(for_pods)]
    printed = manifests(f"--image={image}", f"--project={sandbox.project}", *settings, *flags, source=source)
    sandbox.kubectl(*APPLY, "--warnings-as-errors", "-f-", stdin=printed)
