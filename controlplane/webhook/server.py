"""The HTTPS side: reviews, probes and metrics on one port, with a certificate that can change under it."""

import asyncio
import os
import ssl
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from functools import cache

from prometheus_client import CollectorRegistry, Gauge, Histogram

from controlplane.webhook import identity
from controlplane.webhook.admitter import Admitter
from controlplane.webhook.certificates import Pair, new_keyring
from controlplane.webhook.reviews import Request, Response, read_request, refused, write_response
from reconcilers.runtime.process import clock
from reconcilers.runtime.process.http import server as http
from reconcilers.runtime.process.http.body import HttpError
from reconcilers.runtime.process.serving import Probes

# An update carries two objects, and the API server takes 3 MiB for each.
MAX_BODY = 7 * 2**20
# Larger bodies are read only a few at a time, which bounds the memory that they take together.
_SMALL_BODY = 256 * 2**10
_LARGE_REVIEWS_AT_ONCE = 4
_BODY_SECONDS = 5
# TLS takes a buffer for each.
_MAX_CONNECTIONS = 500
_DRAIN_SECONDS = 10
_JSON = (("Content-Type", "application/json"),)


class Server:
    def __init__(self, admitter: Admitter, problem: Callable[[], str]) -> None:
        self._admitter = admitter
        self._large_reviews = asyncio.Semaphore(_LARGE_REVIEWS_AT_ONCE)
        self._stages = {
            identity.DEFAULTING_PATH: admitter.default,
            identity.VALIDATION_PATH: admitter.validate,
        }
        metrics = CollectorRegistry()
        self._probes = Probes(metrics, ready={"certificate": problem})
        seconds = Histogram(
            "pilothouse_webhook_review_seconds",
            "Time to answer a review.",
            ("path", "kind", "allowed"),
            buckets=(0.001, 0.01, 0.1, 1, 10),
            registry=metrics,
        )
        self._seconds = cache(seconds.labels)
        self._expiry = Gauge(
            "pilothouse_webhook_certificate_expiry_timestamp_seconds",
            "When the serving certificate expires.",
            registry=metrics,
        )
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        # Nobody trusts this one. It lets the probes say why the real one has not come.
        stopgap = new_keyring(frozenset({identity.SERVICE}), clock.now()).serving
        assert stopgap is not None
        self._load(stopgap)

    def present(self, pair: Pair) -> None:
        """Serve this certificate from the next handshake on."""
        self._load(pair)
        self._expiry.set(pair.expires.timestamp())

    def listen(self, host: str, port: int) -> AbstractAsyncContextManager[str]:
        """Gives the address at which others reach it. On leaving, reviews under way are finished."""
        return http.Server(self._handle, _MAX_CONNECTIONS).listening(host, port, self._tls, _DRAIN_SECONDS)

    def _load(self, pair: Pair) -> None:
        with _as_file(pair.certificate_pem) as certificate, _as_file(pair.key_pem) as key:
            self._tls.load_cert_chain(certificate, key)

    async def _handle(self, request: http.Request) -> http.Response:
        if (stage := self._stages.get(request.path)) is None:
            hint = f"reviews go to {' and '.join(self._stages)}"
            return self._probes.answer(request) or _refusal(404, "NotFound", hint)
        if request.method != "POST":
            return _refusal(405, "MethodNotAllowed", "send an AdmissionReview by POST")
        headers, length = request.headers, request.content_length
        if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            return _refusal(415, "UnsupportedMediaType", "the Content-Type must be application/json")
        if length > MAX_BODY:
            return _TOO_LARGE
        if 0 < length <= _SMALL_BODY and "content-encoding" not in headers:
            return await self._review(request, stage)
        async with self._large_reviews:
            return await self._review(request, stage)

    async def _review(
        self, request: http.Request, stage: Callable[[Request], Awaitable[Response]]
    ) -> http.Response:
        try:
            body = await _read(request)
            started = time.perf_counter()
            review = read_request(body)
        except TimeoutError:
            return _refusal(408, "Timeout", f"the body did not arrive within {_BODY_SECONDS} s")
        except _TooLarge:
            return _TOO_LARGE
        except (HttpError, ValueError) as error:
            return _refusal(400, "BadRequest", f"the body is no AdmissionReview v1: {str(error)[:300]}")
        response = await stage(review)
        kind = review.kind.kind if self._admitter.knows(review.kind) else "unknown"
        self._seconds(request.path, kind, "true" if response.allowed else "false").observe(
            time.perf_counter() - started
        )
        return _reply(response)


class _TooLarge(Exception):
    pass


async def _read(request: http.Request) -> bytes:
    size = 0

    def count(more: int) -> None:
        nonlocal size
        if (size := size + more) > MAX_BODY:
            raise _TooLarge

    return await request.read(count, _BODY_SECONDS)


def _reply(response: Response, status: int = 200) -> http.Response:
    return http.Response(status, write_response(response), _JSON)


def _refusal(status: int, reason: str, message: str) -> http.Response:
    return _reply(refused("", status, reason, message), status)


_TOO_LARGE = _refusal(413, "RequestEntityTooLarge", f"the body is over {MAX_BODY // 2**20} MiB")


@contextmanager
def _as_file(content: bytes) -> Iterator[str]:
    """`ssl` loads only from a path. A pipe gives it one, and the key never touches a disk."""
    reading, writing = os.pipe()
    try:
        with os.fdopen(writing, "wb") as pipe:
            pipe.write(content)
        yield f"/dev/fd/{reading}"
    finally:
        os.close(reading)
