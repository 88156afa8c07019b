import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from controlplane.command import PlainCommand
from controlplane.sandbox import Sandbox
from controlplane.sandbox.demo import PARTS, Stage
from controlplane.sandbox.demo.sign_on import USER_PREFIX, SignOnProvider
from controlplane.sandbox.foreground import supervise, until_signalled


class Command(PlainCommand):
    help = "Run a sandbox, every process and the examples, and print a link to the dashboard."

    def handle(self, *args: Any, **options: Any) -> None:
        self._say("Starting etcd, kube-apiserver, the emulators and Pilothouse...")
        with until_signalled(), ExitStack() as stack:
            directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pilothouse-demo-")))
            provider = stack.enter_context(SignOnProvider(directory / "sign-on"))
            trust = [*provider.flags, f"--oidc-username-prefix={USER_PREFIX}"]
            sandbox = stack.enter_context(Sandbox(directory, controller_manager=True, api_server_flags=trust))
            stage = Stage(sandbox, stack)
            stage.flags["runweb"] += provider.flags
            for part in PARTS:
                part(stage)
            self._say("\n".join(["", *stage.notes]))
            supervise([*sandbox.cluster.processes.values(), *stage.commands.values()])

    def _say(self, text: str) -> None:
        self.stdout.write(text)
        self.stdout.flush()
