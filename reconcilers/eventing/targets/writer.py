"""Holds the wanted config in memory, and stores it whole in as few writes as it can."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import lru_cache

import structlog
from aiolimiter import AsyncLimiter

from reconcilers.api import ApiError, Failed, Stalled, Waiting, backoff
from reconcilers.eventing.targets import wire
from reconcilers.eventing.targets.layout import SHARD_BYTES, Slot, weight
from reconcilers.eventing.targets.model import BrokerEntry, SourceEntry, Target, is_source_key, split_key
from reconcilers.eventing.targets.storage import Storage

log = structlog.get_logger()

# A lone change is stored at once. A stream of them is stored twice a second.
_BURST, _BURST_SECONDS = 4, 2
_SHARD_REST = 3
# One namespace may fill the config. Small namespaces then go past the limit, so that it cannot lock them out.
_SMALL_SHARE, _OVERDRAFT = 1 / 32, 1.25


# The pass of each Trigger asks for its Broker's.
_decode_header = lru_cache(maxsize=64)(wire.decode_header)


class TargetsWriter:
    """Changes take effect in memory at once. `pending` says whether one has yet to be stored."""

    def __init__(self, storage: Storage, records: dict[Slot, bytes], limit: int) -> None:
        self._storage = storage
        self._limit = limit
        self._records: dict[Slot, bytes] = {}
        self._names: dict[str, set[str]] = {}
        self._total = 0
        self._by_namespace = Counter[str]()
        self._changed: set[Slot] = set()
        self._storing: set[Slot] = set()
        self._due = asyncio.Event()
        # Each gives the error of its write, or nothing.
        self._next_write = self._this_write = _future()
        for slot, record in records.items():
            self._set(slot, record)
        self._changed.clear()

    def broker_keys(self) -> list[str]:
        return [key for key in self._names if split_key(key)[0] == "Broker"]

    def channel_keys(self) -> list[str]:
        return [key for key in self._names if split_key(key)[0] == "Channel"]

    def source_keys(self) -> list[str]:
        return list(filter(is_source_key, self._names))

    def source(self, key: str) -> SourceEntry | None:
        record = self._records.get(Slot(key, ""))
        return wire.decode_source(record) if record else None

    def put_source(self, source: SourceEntry) -> None:
        self._put(Slot(source.key, ""), wire.encode_source(source))

    def remove_source(self, key: str) -> None:
        self._set(Slot(key, ""), None)

    def target_names(self, broker: str) -> list[str]:
        return [name for name in self._names.get(broker, ()) if name]

    def header(self, broker: str) -> BrokerEntry | None:
        record = self._records.get(Slot(broker, ""))
        return _decode_header(record) if record else None

    def has_header(self, broker: str) -> bool:
        return Slot(broker, "") in self._records

    def target(self, broker: str, name: str) -> Target | None:
        record = self._records.get(Slot(broker, name))
        return wire.decode_target(record) if record else None

    def put_header(self, entry: BrokerEntry) -> None:
        self._put(Slot(entry.key, ""), wire.encode_header(entry))

    def put_target(self, broker: str, target: Target) -> None:
        self._put(Slot(broker, target.name), wire.encode_target(target))

    def remove_target(self, broker: str, name: str) -> None:
        self._set(Slot(broker, name), None)

    def remove_broker(self, broker: str) -> None:
        for name in list(self._names.get(broker, ())):
            self._set(Slot(broker, name), None)

    def pending(self, broker: str, name: str = "") -> Awaitable[None] | None:
        """None if the stored config agrees with memory on this record. Else await it; it may raise Failed."""
        slot = Slot(broker, name)
        if slot in self._changed:
            return _outcome(self._next_write)
        if slot in self._storing:
            return _outcome(self._this_write)
        if slot in self._records and not self._storing and not self._storage.intact:
            self._due.set()
            return _outcome(self._next_write)
        return None

    def check_storage(self, *_: object) -> None:
        """Call it when a ConfigMap of the config changed."""
        self._due.set()

    async def run(self, paused: Callable[[], bool]) -> None:
        """Call `check_storage` when a pause ends."""
        limiter = AsyncLimiter(_BURST, _BURST_SECONDS)
        failures = 0
        self._due.set()
        while True:
            await self._due.wait()
            self._due.clear()
            if paused():
                continue
            if self._changed or not self._storage.intact:
                await limiter.acquire()
            self._this_write, self._next_write = self._next_write, _future()
            self._storing, self._changed = self._changed, set()
            try:
                rest = await self._store()
                failures = 0
            except ApiError as error:
                failures += 1
                log.warning("cannot store the targets-config", error=str(error))
                self._changed |= self._storing
                self._storing = set()
                if not self._this_write.done():
                    self._this_write.set_result(str(error))
                self._due.set()
                rest = backoff(failures, longest=10)
            if rest:
                await asyncio.sleep(rest)

    async def _store(self) -> float:
        """Returns how long to rest, so that rewriting shards takes a bounded share of the API server."""
        started, sharded = time.monotonic(), False
        if self._storing or not self._storage.intact:
            sharded = await self._storage.store(self._records, self._total, self._storing)
        self._storing = set()
        self._this_write.set_result("")
        await self._storage.sweep()
        return min((time.monotonic() - started) * _SHARD_REST, 3) if sharded else 0

    def _put(self, slot: Slot, record: bytes) -> None:
        if len(record) > SHARD_BYTES:
            # It might fit in no ConfigMap, and every write would then fail, for all namespaces.
            raise Stalled(
                "RouteTooLarge",
                f"Its route is over {SHARD_BYTES} bytes; shorten the URL or CACerts it refers to",
            )
        old = self._records.get(slot)
        growth = weight(slot, record) - (weight(slot, old) if old else 0)
        is_small = self._by_namespace[slot.namespace] + growth <= self._limit * _SMALL_SHARE
        if growth > 0 and self._total + growth > self._limit * (_OVERDRAFT if is_small else 1):
            message = (
                f"The targets-config is at its limit of {self._limit} bytes; "
                "delete unused Triggers, or raise PILOTHOUSE_TARGETS_LIMIT"
            )
            raise Waiting("TargetsConfigFull", message, "False", after=15)
        self._set(slot, record)

    def _set(self, slot: Slot, record: bytes | None) -> None:
        old = self._records.get(slot)
        if old == record:
            return
        growth = (weight(slot, record) if record else 0) - (weight(slot, old) if old else 0)
        self._total += growth
        self._by_namespace[slot.namespace] += growth
        if not self._by_namespace[slot.namespace]:
            del self._by_namespace[slot.namespace]
        if record:
            self._records[slot] = record
            self._names.setdefault(slot.broker, set()).add(slot.target)
        else:
            del self._records[slot]
            self._names[slot.broker].discard(slot.target)
            if not self._names[slot.broker]:
                del self._names[slot.broker]
        self._changed.add(slot)
        self._due.set()


def _future() -> asyncio.Future[str]:
    return asyncio.get_running_loop().create_future()


async def _outcome(write: asyncio.Future[str]) -> None:
    if error := await asyncio.shield(write):
        raise Failed("TargetsConfigNotStored", f"Cannot store the targets-config: {error}")
