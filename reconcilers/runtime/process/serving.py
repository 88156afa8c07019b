"""What makes a process: parts that start and stop together, behind one handler for probes and metrics."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from reconcilers.runtime.process.http.server import Request, Response, text_response

# Returns what is wrong, or an empty string.
Check = Callable[[], str]


@asynccontextmanager
async def running(*parts: Coroutine[Any, Any, None]) -> AsyncIterator[asyncio.TaskGroup]:
    """Runs the parts for the length of the block. A part that fails ends the block."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(part) for part in parts]
        yield group
        for task in tasks:
            task.cancel()


@dataclass(frozen=True)
class Probes:
    """Answers on the process's own event loop, so a blocked loop fails `/healthz` by not answering."""

    metrics: CollectorRegistry | None = None
    # Faults that a restart would cure. An outage outside the process is not one.
    healthy: Mapping[str, Check] = field(default_factory=dict)
    ready: Mapping[str, Check] = field(default_factory=dict)

    def answer(self, request: Request) -> Response | None:
        """None if the request is for something else."""
        if request.method not in ("GET", "HEAD"):
            return None
        if request.path == "/metrics" and self.metrics:
            return Response(200, generate_latest(self.metrics), (("Content-Type", CONTENT_TYPE_LATEST),))
        if (checks := {"/healthz": self.healthy, "/readyz": self.ready}.get(request.path)) is None:
            return None
        problems = [f"{name}: {problem}" for name, check in checks.items() if (problem := check())]
        return text_response(503 if problems else 200, "\n".join(problems) or "ok")

    async def handle(self, request: Request) -> Response:
        """For a port that serves nothing else."""
        return self.answer(request) or text_response(404, "not found")
