"""How the dashboard reaches a Broker's events: `POST /detail/shared/events`, with a `Call` as its query.

As for dead letters, the route takes the replica's detail token, and the caller checks the user's rights.
"""

import asyncio
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from reconcilers.api import Environment, Telemetry, Value
from reconcilers.cloud.errors import PubSubError
from reconcilers.eventing.deadletters.letters import Selection, is_requeued
from reconcilers.eventing.deadletters.reader import Refused
from reconcilers.eventing.deadletters.service import dead_letter_service, refusing
from reconcilers.eventing.history.events import PassingEvent, Sieve, filtered_attributes, passing
from reconcilers.eventing.history.replay import Plan, Progress, Replay
from reconcilers.eventing.history.runner import Runner
from reconcilers.eventing.queues.browser import Limits, QueueBrowser
from reconcilers.eventing.queues.notes import Outgoing
from reconcilers.eventing.queues.provisioner import provisioner
from reconcilers.eventing.queues.specs import is_ordered, namespace_in
from reconcilers.eventing.routing import routing
from reconcilers.eventing.settings import VERIFY_SECONDS
from reconcilers.eventing.targets.model import Target
from reconcilers.eventing.types import inlet_key, split_inlet_name

EVENTS = "events"
PLAN_LIMITS = Limits(seconds=20, messages=200_000)
MAX_PASSING, MAX_DATA_BYTES = 100, 4096
# A Broker is watched for this long after someone last asked.
_WATCH_SECONDS = 30
_MAX_WATCHES, _MAX_WATCHES_A_NAMESPACE = 8, 3


class Call(Selection, frozen=True, kw_only=True):
    action: Literal["tail", "send", "plan", "start", "progress", "cancel"]
    namespace: str
    broker: str
    trigger: str = ""


class Tail(Value, frozen=True):
    """The latest events, newest first. There are none from before `watching` turned true."""

    watching: bool
    events: tuple[PassingEvent, ...]
    problem: str


@dataclass
class _Watch:
    asked: float = 0
    open: bool = False
    problem: str = ""
    # Each with what filters see of it.
    latest: deque[tuple[PassingEvent, dict[str, str]]] = field(
        default_factory=lambda: deque(maxlen=MAX_PASSING)
    )


class Service:
    def __init__(self, env: Environment, tasks: asyncio.TaskGroup, runner: Runner) -> None:
        self._provision = env.use(provisioner)
        self._config = env.use(routing).writer
        self._turn = env.use(dead_letter_service).turn
        self._tasks = tasks
        self._runner = runner
        self._watches: dict[str, _Watch] = {}

    async def answer(self, query: Mapping[str, str], body: bytes) -> Tail | Plan | Progress | None:
        with refusing():
            call = msgspec.convert(dict(query), Call, strict=False)
            key, admin = inlet_key(call.namespace, call.broker), self._provision.admin
            broker, target = (
                self._config.header(key),
                self._config.target(key, call.trigger) if call.trigger else None,
            )
            if broker is None or not broker.decouple_queue.ready:
                raise Refused(409, f"the {split_inlet_name(call.broker)[0]} has no queue yet")
            if call.trigger and (target is None or not self._provision.is_used(target.retry_queue.topic)):
                raise Refused(409, "the Broker has no such Trigger, or that has no queue yet")
            inlet = broker.decouple_queue.topic
            if call.action == "send":
                await self._send(inlet, msgspec.json.decode(body, type=list[Outgoing]))
                return None
            if call.action == "tail" or target is None:
                return await self._tail(inlet, target)
            return await self._replay(call, Replay(admin, inlet, target))

    async def _send(self, inlet: str, messages: list[Outgoing]) -> None:
        for topic in {each.topic for each in messages} - {inlet}:
            if not (is_ordered(topic) and namespace_in(topic) == namespace_in(inlet)):
                raise Refused(409, "the queues have changed meanwhile; send it again")
        await QueueBrowser(self._provision.admin, inlet, Limits()).publish(messages)

    async def _replay(self, call: Call, replay: Replay) -> Plan | Progress:
        if call.action == "plan":
            async with self._turn(call.namespace):
                return await replay.plan(call, PLAN_LIMITS)
        if call.action == "cancel":
            return await replay.cancel()
        if call.action == "start":
            stored = await replay.start(call)
            self._provision.reserve(stored.id, stored.labels, stored.topic)
            self._runner.look_now.set()
        elif self._provision.index.get(replay.id) is None:
            return Progress("none")  # pages ask often, and each look is an admin call
        return await replay.progress()

    async def _tail(self, inlet: str, target: Target | None) -> Tail:
        if (watch := self._watches.get(inlet)) is None:
            own = Counter(map(namespace_in, self._watches))[namespace_in(inlet)]
            if len(self._watches) >= _MAX_WATCHES or own >= _MAX_WATCHES_A_NAMESPACE:
                raise Refused(
                    429, "too many Brokers are being watched; `pilothouse events tail` has no such limit"
                )
            watch = self._watches[inlet] = _Watch()
            self._tasks.create_task(self._watch(inlet, watch))
        watch.asked, sieve = time.monotonic(), Sieve(target)
        events = [event for event, attributes in list(watch.latest) if await sieve.matches(attributes)]
        return Tail(
            watch.open, tuple(sorted(events, key=lambda each: each.time, reverse=True)), watch.problem
        )

    async def _watch(self, inlet: str, watch: _Watch) -> None:
        try:
            async with aclosing(QueueBrowser(self._provision.admin, inlet, Limits()).follow()) as batches:
                async for batch in batches:
                    watch.open = True
                    # A busy Broker's events would only push each other out.
                    shown = (each for each in batch[-MAX_PASSING:] if not is_requeued(each))
                    watch.latest.extend(
                        (passing(each, MAX_DATA_BYTES), filtered_attributes(each)) for each in shown
                    )
                    if time.monotonic() - watch.asked > _WATCH_SECONDS:
                        return
                    await asyncio.sleep(0.1)
        except PubSubError as error:
            watch.open, watch.problem = False, str(error)
            await asyncio.sleep(5)
        finally:
            del self._watches[inlet]


@asynccontextmanager
async def event_service(env: Environment) -> AsyncIterator[Service]:
    async with asyncio.TaskGroup() as tasks:
        runner = Runner(env)
        tasks.create_task(runner.run(min(env.settings[VERIFY_SECONDS], 5)))
        service = Service(env, tasks, runner)
        with env.expose(Telemetry(name=EVENTS, answer=service.answer)):
            yield service
