"""Each replica renews a Lease of its own that carries its report. Other processes learn of it only from there."""

import asyncio
import contextlib
import hmac
import re
import secrets
import socket
from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec
import structlog

from reconcilers.kube.client import Client
from reconcilers.kube.core import Lease
from reconcilers.kube.errors import ApiError
from reconcilers.kube.objects import Key
from reconcilers.runtime.process import clock
from reconcilers.runtime.process.http.server import Request, Response, text_response
from reconcilers.runtime.process.reports import ReplicaReport

log = structlog.get_logger()

# The label on each replica's Lease. Its value is the replica's role.
REPLICA_LABEL = "pilothouse.dev/replica"
_REPORT = "pilothouse.dev/report"
_DETAIL_TOKEN = "pilothouse.dev/detail-token"
_STALE_SECONDS = 20
_LEAST_PAUSE = 0.2


@dataclass(frozen=True)
class Replica:
    """One running process of Pilothouse, as its Lease describes it. It is stale once the Lease is 20 s old."""

    identity: str
    report: ReplicaReport
    started: str
    renewed: str
    # The bearer token for the replica's `/detail/` routes. Never show it.
    detail_token: str = field(repr=False)

    @property
    def stale(self) -> bool:
        return self.seconds_left <= 0

    @property
    def seconds_left(self) -> float:
        return _STALE_SECONDS - clock.seconds_since(self.renewed)


def read_replica(lease: Lease) -> Replica | None:
    """The replica that a Lease describes, or None if the Lease holds no report."""
    annotations = lease.metadata.annotations
    try:
        report = msgspec.json.decode(annotations.get(_REPORT, ""), type=ReplicaReport)
    except msgspec.DecodeError:
        return None
    spec = lease.spec
    token = annotations.get(_DETAIL_TOKEN, "")
    return Replica(spec.holder_identity, report, spec.acquire_time or "", spec.renew_time or "", token)


def new_identity() -> str:
    """The host, which is the pod's name, and a suffix that tells its restarts apart."""
    host = re.sub(r"[^a-z0-9]+", "-", socket.gethostname().lower())[:80].strip("-")
    return f"{host}-{secrets.token_hex(3)}"


class Heartbeat:
    """Run `run()` as a task. Cancelling it removes the Lease."""

    def __init__(
        self,
        client: Client,
        namespace: str,
        report: Callable[[], ReplicaReport],
        *,
        identity: str | None = None,
        seconds: float = 5,
    ) -> None:
        self.identity = identity or new_identity()
        self._client = client
        self._namespace = namespace
        self._report = report
        self._seconds = seconds
        self._started = clock.micro_timestamp()
        # Made here, not a Kubernetes token, so that asking for detail hands no credential to the replica.
        self._token = secrets.token_urlsafe(24)
        self._changed = asyncio.Event()
        # Set after the first try to publish, whether that worked or not.
        self.tried = asyncio.Event()

    def publish_soon(self) -> None:
        self._changed.set()

    def refusal(self, request: Request) -> Response | None:
        """The answer to a request that may not read this replica's detail, or None if it may."""
        header = request.headers.get("authorization", "").encode(errors="replace")
        if hmac.compare_digest(header, f"Bearer {self._token}".encode()):
            return None
        return text_response(401, "send the token from this replica's Lease")

    async def run(self) -> None:
        key = Key(self._namespace, f"pilothouse-{self._report().role}-{self.identity}")
        failing = False
        try:
            while True:
                self._changed.clear()
                try:
                    await self._publish(key)
                    failing = False
                except ApiError as error:
                    if not failing:
                        log.warning("cannot publish this replica's report", error=str(error))
                    failing = True
                self.tried.set()
                await asyncio.sleep(_LEAST_PAUSE)
                await clock.sleep(self._seconds - _LEAST_PAUSE, self._changed)
        finally:
            with contextlib.suppress(ApiError, TimeoutError):
                async with asyncio.timeout(2):
                    await self._client.delete(Lease.KIND, key)

    async def _publish(self, key: Key) -> None:
        report = self._report()
        annotations = {_REPORT: msgspec.json.encode(report).decode(), _DETAIL_TOKEN: self._token}
        spec = {
            "holderIdentity": self.identity,
            "leaseDurationSeconds": _STALE_SECONDS,
            "acquireTime": self._started,
            "renewTime": clock.micro_timestamp(),
        }
        metadata = {"labels": {REPLICA_LABEL: report.role}, "annotations": annotations}
        await self._client.apply(Lease, key, {"metadata": metadata, "spec": spec})
