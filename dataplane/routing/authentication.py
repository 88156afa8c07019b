"""Who a sender is: the holder of its token, or else the pod that owns its address. No event costs an API call."""

import asyncio
import base64
import hashlib
import ipaddress
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import ClassVar, NamedTuple

import msgspec
from cachetools import LRUCache, TTLCache
from msgspec.structs import replace

from dataplane.limits import tuning
from reconcilers.eventing.policies.types import ACCOUNT_PREFIX, subject_of
from reconcilers.eventing.reports.senders import INVALID_TOKEN, NO_IDENTITY
from reconcilers.eventing.types import audience_of, split_inlet_key
from reconcilers.kube.client import REQUEST_SECONDS, Client
from reconcilers.kube.errors import ApiError
from reconcilers.kube.informer import Informer
from reconcilers.kube.objects import Kind, Object, ObjectMeta, Value
from reconcilers.kube.reviews import review_token
from reconcilers.runtime.process import clock
from reconcilers.runtime.process.http.server import Request


class Sender(NamedTuple):
    # Empty for a sender on loopback, which has only a namespace.
    subject: str
    namespace: str


class Denied(Exception):
    """With no `reason`, nothing is known against the sender, which should try again."""

    def __init__(self, status: int, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason


class _PodSpec(Value, frozen=True):
    service_account_name: str = ""
    host_network: bool = False


class _PodAddress(Value, frozen=True):
    ip: str = ""


class _PodStatus(Value, frozen=True):
    addresses: tuple[_PodAddress, ...] = msgspec.field(default=(), name="podIPs")


class Pod(Object, frozen=True):
    KIND: ClassVar[Kind] = Kind("", "v1", "Pod", "pods")

    spec: _PodSpec = _PodSpec()
    status: _PodStatus = _PodStatus()


_NO_METADATA = ObjectMeta()


def _slim(pod: Pod) -> Pod:
    old = pod.metadata
    kept = replace(
        _NO_METADATA,
        name=old.name,
        namespace=sys.intern(old.namespace),
        resource_version=old.resource_version,
        deletion_timestamp=old.deletion_timestamp,
    )
    return replace(pod, metadata=kept)


@lru_cache(maxsize=4096)
def _sender(namespace: str, account: str) -> Sender:
    return Sender(subject_of(namespace, account or "default"), namespace)


class Pods:
    """The owner of each address. It is looked up for each request, so that no answer outlives its pod."""

    def __init__(self, client: Client, numbers: tuning.Identity) -> None:
        running = "status.phase!=Succeeded,status.phase!=Failed"
        self.watch = Informer(
            client,
            Pod,
            fields=running,
            reduce=_slim,
            watch_seconds=numbers.watch_range,
            page_size=numbers.page_size,
        )
        self.watch.subscribe(self._take)
        self._numbers = numbers
        self._by_address: dict[str, list[Pod]] = {}
        self._awaited: TTLCache[str, tuple[float, asyncio.Event]] = TTLCache(numbers.max_strangers, 30)

    def owner(self, address: str) -> Sender | None:
        pods = self._by_address.get(address, ())
        if len(pods) != 1 or pods[0].metadata.deletion_timestamp:
            # A pod that is stopping may still send, but not past its grace period, nor once its address is taken.
            pods = [each for each in pods if not each.deleting] or [
                each for each in pods if clock.seconds_since(each.metadata.deletion_timestamp) < 0
            ]
            if len(pods) != 1:
                return None
        return _sender(pods[0].metadata.namespace, pods[0].spec.service_account_name)

    async def await_owner(self, address: str) -> Sender | None:
        """A container can start, and send, before the kubelet has reported its pod's address."""
        until, reported = self._awaited.setdefault(
            address, (time.monotonic() + self._numbers.new_pod_seconds, asyncio.Event())
        )
        if (left := until - time.monotonic()) > 0:
            await clock.sleep(left, reported)
        return self.owner(address)

    def _take(self, old: Pod | None, new: Pod | None) -> None:
        for address in _addresses(old):
            self._by_address[address].remove(old)  # type: ignore[arg-type]
            if not self._by_address[address]:
                del self._by_address[address]
        for address in _addresses(new):
            self._by_address.setdefault(address, []).append(new)  # type: ignore[arg-type]
            if awaited := self._awaited.pop(address, None):
                awaited[1].set()


def _addresses(pod: Pod | None) -> set[str]:
    if pod is None or pod.spec.host_network:
        return set()
    # As a socket spells them.
    return {
        str(ipaddress.ip_address(each.ip)) if ":" in each.ip else each.ip for each in pod.status.addresses
    }


class _Claims(msgspec.Struct):
    aud: list[str] | str = ""
    exp: float = float("inf")


@dataclass(slots=True)
class _Known:
    sender: Sender
    expires: float
    # On the monotonic clock.
    review_at: float


class Tokens:
    """A token that was good stays so until it expires, or until the API server says otherwise."""

    def __init__(self, client: Client, numbers: tuning.Identity) -> None:
        self._client = client
        self._numbers = numbers
        self._known: LRUCache[bytes, _Known] = LRUCache(numbers.max_tokens)
        self._invalid: TTLCache[bytes, bool] = TTLCache(numbers.max_strangers, numbers.retry_seconds)
        # By address: the reviews that are under way, or ended badly.
        self._tries: TTLCache[str, int] = TTLCache(numbers.max_strangers, numbers.retry_seconds)
        self._reviews: dict[bytes, asyncio.Task[None]] = {}
        self._reviewing = asyncio.Semaphore(numbers.reviews_at_once)

    async def holder(self, token: str, inlet: str, address: str) -> Sender:
        """Raises Denied."""
        digest = hashlib.sha256(f"{inlet} {token}".encode(errors="replace")).digest()
        known = self._known.get(digest)
        if known is None or time.monotonic() > known.review_at:
            if digest not in self._invalid:
                review = self._reviews.get(digest) or self._begin(digest, token, inlet, address)
                await asyncio.wait([review], timeout=self._numbers.patience_seconds if known else None)
            known = self._known.get(digest)
        if known and time.time() < known.expires:
            return known.sender
        if known or digest in self._invalid:
            advice = (
                f"send a ServiceAccount's token for the audience {audience_of(inlet)}, or from a pod, none"
            )
            raise Denied(401, f"the token is not valid, or has expired: {advice}", INVALID_TOKEN)
        raise Denied(503, "the token is new, and the API server cannot check it right now")

    def close(self) -> None:
        for review in self._reviews.values():
            review.cancel()

    def _begin(self, digest: bytes, token: str, inlet: str, address: str) -> asyncio.Task[None]:
        if known := self._known.get(digest):
            # Other requests go on meanwhile, and so do all if the API server does not answer.
            known.review_at = time.monotonic() + self._numbers.retry_seconds
        elif (tries := self._tries.get(address, 0)) >= self._numbers.max_new_tokens:
            raise Denied(429, f"too many unknown tokens come from {address}")
        else:
            self._tries[address] = tries + 1
        review = self._reviews[digest] = asyncio.create_task(self._review(digest, token, inlet, address))
        review.add_done_callback(partial(self._reviews.pop, digest))
        return review

    async def _review(self, digest: bytes, token: str, inlet: str, address: str) -> None:
        claims, audience = _unverified_claims(token), audience_of(inlet)
        # A token that is not for this inlet must be one that the API server takes for itself.
        audiences = (
            [audience] if audience in ([claims.aud] if isinstance(claims.aud, str) else claims.aud) else []
        )
        with suppress(ApiError, TimeoutError):
            async with asyncio.timeout(REQUEST_SECONDS), self._reviewing:
                user = (
                    await review_token(self._client, token, audiences) if token and token.isascii() else None
                )
            if user is None:
                self._known.pop(digest, None)
                self._invalid[digest] = True
                return
            if digest not in self._known and address in self._tries:
                self._tries[address] -= 1
            name = user.username
            namespace = (
                name.removeprefix(ACCOUNT_PREFIX).partition(":")[0] if name.startswith(ACCOUNT_PREFIX) else ""
            )
            review_at = time.monotonic() + self._numbers.token_seconds
            self._known[digest] = _Known(Sender(name, namespace), claims.exp, review_at)


def _unverified_claims(token: str) -> _Claims:
    try:
        return msgspec.json.decode(base64.urlsafe_b64decode(token.split(".")[1] + "=="), type=_Claims)
    except (IndexError, ValueError, RecursionError):
        return _Claims()


class Authenticator:
    def __init__(
        self, client: Client, numbers: tuning.Identity, *, require_token: bool, allow_loopback: bool
    ) -> None:
        self.tokens = Tokens(client, numbers)
        self.pods = None if require_token else Pods(client, numbers)
        self._allow_loopback = allow_loopback

    async def identify(self, request: Request, inlet: str, *, patient: bool) -> Sender:
        """Raises Denied. Unless `patient`, it does not wait for a new pod. No header but the token proves anything."""
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        address, pods = request.peer, self.pods
        if scheme.lower() == "bearer":
            return await self.tokens.holder(token.strip(), inlet, address)
        if pods and (sender := pods.owner(address)):
            return sender
        if pods and self._allow_loopback and (address.startswith("127.") or address == "::1"):
            return Sender("", split_inlet_key(inlet)[1])
        if pods and patient and (sender := await pods.await_owner(address)):
            return sender
        if pods and (pods.watch.error or not pods.watch.synced):
            raise Denied(
                503, f"no pod is known to have the address {address}, and the API server cannot be asked"
            )
        unknown = f"no running pod has the address {address}" if pods else "a token is required"
        advice = (
            f"send a ServiceAccount's token for the audience {audience_of(inlet)} as Authorization: Bearer"
        )
        raise Denied(401, f"{unknown}: {advice}", NO_IDENTITY)
