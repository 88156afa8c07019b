"""Puts the cluster and the emulators together, and hands out ways to reach them."""

import fcntl
import itertools
import json
import shlex
import struct
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from controlplane.install.objects.crds import crds as our_crds
from controlplane.sandbox.api import Api, Document
from controlplane.sandbox.binaries import program
from controlplane.sandbox.cluster import Cluster
from controlplane.sandbox.process import CLOCK_FILE, Command, free_port
from controlplane.sandbox.proxy import Proxy
from reconcilers import registry
from reconcilers.kube.errors import ConfigurationError
from reconcilers.runtime.sdk.settings import NAMESPACE


class Sandbox:
    """A context manager. It starts empty each time, and leaves its logs in `directory`."""

    project = "pilothouse-sandbox"
    namespace = NAMESPACE.default

    def __init__(
        self,
        directory: Path | str,
        crds: bool = True,
        *,
        extra_crds: Sequence[Document] = (),
        audit: bool = False,
        controller_manager: bool = False,
        api_server_flags: Sequence[str] = (),
        seed: int | None = None,
        movable_clock: bool = False,
    ) -> None:
        """With a `seed`, Pub/Sub repeats, reorders and delays messages, as the service may."""
        self.directory = Path(directory).absolute()
        self.kubeconfig = self.directory / "kubeconfig"
        self.cluster = Cluster(self.directory / "sandbox-cluster", audit, api_server_flags)
        self.token = self.cluster.token
        self.broker_address = f"127.0.0.1:{free_port()}"  # where Brokers' addresses point
        self._crds = [*(our_crds(registry.load()) if crds else []), *extra_crds]
        self._controller_manager = controller_manager
        self._seed = seed
        self._clock_file = self.directory / "clock" if movable_clock else None
        self._skipped = 0.0
        self._serial = itertools.count(1)
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        with self._stack:
            self._claim_directory()
            if self._clock_file:
                self._clock_file.write_bytes(bytes(8))
            self._stack.callback(self.cluster.stop)
            self.cluster.start()
            self._start_emulators()
            self.cluster.wait_until_ready()
            self._stack.callback(self.api.close)
            _write_private(self.kubeconfig, self.cluster.kubeconfig(self.token, self.cluster.port))
            self.create_namespace(self.namespace)
            self.install_crds(self._crds)
            if self._controller_manager:
                self.cluster.start_controller_manager(self.kubeconfig)
            self._write_env()
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def api(self) -> Api:
        return self.cluster.api

    @property
    def env(self) -> dict[str, str]:
        return {
            "KUBECONFIG": str(self.kubeconfig),
            "GOOGLE_CLOUD_PROJECT": self.project,
            "PUBSUB_EMULATOR_HOST": self.pubsub.address,
            "ALLOYDB_EMULATOR_HOST": self.alloydb.address,
            "PILOTHOUSE_REST_EMULATOR_HOST": self.rest.address,
            "PILOTHOUSE_NAMESPACE": self.namespace,
            "PILOTHOUSE_BROKER_URL": f"http://{self.broker_address}",
            "PILOTHOUSE_PUBSUB_ADMIN_RATE": "0",
            "PILOTHOUSE_PUBSUB_QUOTA": str(self.pubsub.limits.topics or 0),
            "PILOTHOUSE_ALLOW_LOOPBACK": "true",
            **({CLOCK_FILE: str(self._clock_file)} if self._clock_file else {}),
        }

    def kubectl(self, *args: str | Path, stdin: str | None = None, check: bool = True) -> str:
        """Its stdout. A failure raises `KubectlFailed`; with `check=False`, stderr is returned as well."""
        argv: list[str | Path] = [
            program("kubectl"),
            f"--kubeconfig={self.kubeconfig}",
            f"--cache-dir={self.cluster.directory}",
        ]
        done = subprocess.run([*argv, *args], input=stdin or "", capture_output=True, text=True, timeout=180)
        if check and done.returncode:
            raise KubectlFailed(done.stderr.strip())
        return done.stdout if check else done.stdout + done.stderr

    def run(self, *args: str, env: Mapping[str, str] = {}) -> Command:
        """Start one of our commands against the sandbox. It ends with the sandbox at the latest."""
        command = Command(args, self.directory / f"{args[0]}-{next(self._serial)}.log", {**self.env, **env})
        self._stack.callback(command.kill)
        return command

    def create_namespace(self, name: str) -> str:
        self.api.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        return name

    def install_crds(self, crds: Sequence[Document]) -> None:
        for crd in crds:
            self.api.apply(crd)
        for crd in crds:
            self.api.wait("CustomResourceDefinition", crd["metadata"]["name"], type="Established")

    def token_for(
        self, account: str, namespace: str = "default", seconds: int = 3600, audiences: Sequence[str] = ()
    ) -> str:
        """A token of a ServiceAccount, which is created if need be. It has no rights until you bind some."""
        metadata = {"name": account, "namespace": namespace}
        self.api.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
        request = {"spec": {"expirationSeconds": seconds, "audiences": audiences}}
        path = self.api.path("ServiceAccount", account, namespace, "token")
        return str(self.api.request("POST", path, request)["status"]["token"])

    def kubeconfig_for(self, token: str | None = None, proxy: Proxy | None = None) -> Path:
        path = self.cluster.directory / f"kubeconfig-{next(self._serial)}"
        _write_private(path, self.cluster.kubeconfig(token or self.token, (proxy or self.cluster).port))
        return path

    def proxy(self) -> Proxy:
        """A way to the API server that can be stalled or cut. Use it through `kubeconfig_for`."""
        return self._stack.enter_context(Proxy(self.cluster.port))

    def move_clock(self, seconds: float) -> None:
        """Moves the date on, for Pub/Sub and for `time.time()` in every command. `pubsub.date()` reads it."""
        if self._clock_file is None:
            raise ConfigurationError("make the sandbox with movable_clock=True")
        self._skipped += seconds
        with self.pubsub.lock, self._clock_file.open("r+b") as file:
            file.write(struct.pack("d", self._skipped))
            self.pubsub.advance(seconds, date_too=True)

    def stop_api_server(self) -> None:
        self.cluster.stop_api_server()

    def start_api_server(self) -> None:
        self.cluster.start_api_server()
        self.cluster.wait_until_ready()

    def compact(self) -> None:
        """Drop etcd's history. The API server's watch cache keeps its own until it restarts."""
        self.cluster.compact()

    def audit_events(self) -> list[Document]:
        """Every request so far, if the sandbox was made with `audit=True`."""
        *whole_lines, _ = self.cluster.audit_log.read_text().split("\n")
        return [json.loads(line) for line in whole_lines]

    def _claim_directory(self) -> None:
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            lock = self._stack.enter_context((self.directory / "lock").open("w"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConfigurationError(
                f"a sandbox is running in {self.directory}: stop it or use another"
            ) from None
        except OSError as error:
            raise ConfigurationError(f"cannot use the directory {self.directory}: {error.strerror}") from None
        # The file says that the sandbox is ready, so one left by an earlier run must go first.
        (self.directory / "env").unlink(missing_ok=True)
        self._stack.callback((self.directory / "env").unlink, missing_ok=True)

    def _start_emulators(self) -> None:
        # Google's packages take seconds to import, which passes while the API server starts.
        from controlplane.sandbox.alloydb import AlloyDBEmulator
        from controlplane.sandbox.monitoring import MonitoringEmulator
        from controlplane.sandbox.pubsub import KIND, PubSubEmulator, Unkindness
        from controlplane.sandbox.rest import RestEmulator

        self.pubsub = PubSubEmulator(self.project, KIND if self._seed is None else Unkindness(self._seed))
        self.monitoring = MonitoringEmulator(self.pubsub)
        self._stack.enter_context(self.pubsub)
        self.rest = self._stack.enter_context(RestEmulator(self.pubsub))
        self.alloydb = self._stack.enter_context(AlloyDBEmulator())

    def _write_env(self) -> None:
        lines = [f"export {name}={shlex.quote(value)}\n" for name, value in self.env.items()]
        lines.append(f'export PATH={shlex.quote(str(program("kubectl").parent))}:"$PATH"\n')
        _write_private(self.directory / "env", "".join(lines))


class KubectlFailed(Exception):
    pass


def _write_private(path: Path, text: str) -> None:
    draft = path.with_suffix(".draft")
    draft.touch(mode=0o600)
    draft.write_text(text)
    draft.replace(path)
