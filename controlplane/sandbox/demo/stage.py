"""What the parts of the demo share."""

import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import yaml

from controlplane.sandbox.api import Document
from controlplane.sandbox.process import Command
from controlplane.sandbox.sandbox import Sandbox


@dataclass
class Stage:
    sandbox: Sandbox
    # Unwound when the demo ends.
    stack: ExitStack
    namespace: str = "shop"
    # Further flags, by command, and further variables for all commands.
    flags: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    env: dict[str, str] = field(default_factory=dict)
    # Each changes, in place, what an example needs changed to work on loopback.
    adapters: list[Callable[[Document], None]] = field(default_factory=list)
    commands: dict[str, Command] = field(default_factory=dict)
    # Printed once everything runs.
    notes: list[str] = field(default_factory=list)

    def start(self, name: str, *flags: str) -> Command:
        """The demo ends with an error if the command does."""
        self.commands[name] = self.sandbox.run(name, *flags, *self.flags[name], env=self.env)
        return self.commands[name]

    def serve(self, handler: type[BaseHTTPRequestHandler]) -> str:
        """On loopback, until the demo ends. Returns the address."""
        server = self.stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), handler))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.stack.callback(server.shutdown)
        return f"127.0.0.1:{server.server_port}"

    def apply(self, path: Path) -> None:
        for document in filter(None, yaml.safe_load_all(path.read_bytes())):
            # The API server drops the namespace of a cluster-scoped object.
            document["metadata"].setdefault("namespace", self.namespace)
            for adapt in self.adapters:
                adapt(document)
            self.sandbox.api.apply(document, manager="demo")


Part = Callable[[Stage], None]
