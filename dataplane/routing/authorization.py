"""Who may send to an inlet: by the EventPolicies that apply to it, or else by the ControlPlane's mode.

Each replica watches these itself. Through the targets-config, a grant would outlive its policy for as long as the
manager is down, the inlet is paused or the config is full.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, get_args

import msgspec
from cachetools import LRUCache
from msgspec.structs import replace

from dataplane.cloudevents.event import Event
from dataplane.limits import tuning
from dataplane.routing.authentication import Authenticator, Denied, Sender
from dataplane.routing.filters import attributes_of
from dataplane.routing.policies import Policies
from dataplane.telemetry.refusals import Refusals
from reconcilers.eventing.filters.cesql import Meter, OverBudget
from reconcilers.eventing.filters.matching import Matcher
from reconcilers.eventing.policies import rules
from reconcilers.eventing.policies.types import EventPolicy, subject_of
from reconcilers.eventing.reports.senders import EVENT_NOT_ALLOWED, NO_IDENTITY, NOT_ALLOWED
from reconcilers.eventing.targets.model import Target
from reconcilers.eventing.types import (
    DEFAULT_MODE,
    INLET_KINDS,
    SENDER_ACCOUNT,
    Mode,
    inlet_key,
    inlet_name,
    split_inlet_key,
)
from reconcilers.kube.client import Client
from reconcilers.kube.errors import NotFound
from reconcilers.kube.informer import Informer
from reconcilers.kube.objects import Key, Kind, Object, T, as_kind
from reconcilers.kube.trimming import trim
from reconcilers.runtime.process.fairness import CpuThrottle
from reconcilers.runtime.process.http.server import Request
from reconcilers.runtime.sdk.control_plane import CONTROL_PLANE_KEY, ControlPlane

# For the event of a sender who may send only some. Raises Denied.
EventCheck = Callable[[Event], Awaitable[None]]

_BYTES_FOR_A_CHARACTER = 32


class _ControlPlaneSpec(Object, frozen=True):
    KIND: ClassVar[Kind] = ControlPlane.KIND

    spec: dict[str, Any] = {}


@dataclass(eq=False, slots=True)
class _Grant:
    """One policy, made ready for use."""

    policy: EventPolicy
    subjects: Sequence[str] = ()
    # What its references stood for before its last edit, until a controller has resolved them again.
    unconfirmed: Sequence[str] = ()
    costly: bool = False


def _grant_of(policy: EventPolicy) -> _Grant:
    faults, spec, status = list(rules.faults(policy)), policy.spec, policy.status
    if any(not each.path.startswith("spec.from") for each in faults):
        return _Grant(policy)
    named = [each.sub for each in spec.from_ if not each.ref and rules.is_subject(each.sub)]
    if faults or not any(each.ref for each in spec.from_):
        return _Grant(policy, named)
    resolved = [each for each in status.from_ if "*" not in each]
    if status.observed_generation == policy.metadata.generation:
        return _Grant(policy, named + resolved)
    return _Grant(policy, named, resolved)


@dataclass(slots=True)
class _Grants:
    """Those that apply to one inlet, by subject. A pattern is filed under its prefix and `*`."""

    by_subject: dict[str, list[_Grant]] = field(default_factory=dict)
    prefix_lengths: set[int] = field(default_factory=set)
    unconfirmed: set[str] = field(default_factory=set)

    def add(self, grant: _Grant) -> None:
        self.unconfirmed.update(grant.unconfirmed)
        for subject in set(grant.subjects):
            self.by_subject.setdefault(subject, []).append(grant)
            if subject.endswith("*"):
                self.prefix_lengths.add(len(subject) - 1)

    def of(self, subject: str) -> list[_Grant]:
        if not self.prefix_lengths:
            return self.by_subject.get(subject, [])
        keys = (subject, *(f"{subject[:length]}*" for length in self.prefix_lengths)) if subject else ()
        return [grant for key in keys for grant in self.by_subject.get(key, ())]


class Authorizer:
    """Inlets are named by their keys. Without an `authenticator`, it judges only our own deliveries."""

    def __init__(
        self,
        client: Client,
        authenticator: Authenticator | None,
        cpu: CpuThrottle,
        numbers: tuning.Identity,
        *,
        raw: bool = False,
    ) -> None:
        def watch(shape: type[T], **options: Any) -> Informer[T]:
            return Informer(
                client, shape, watch_seconds=numbers.watch_range, page_size=numbers.page_size, **options
            )

        self.refusals = Refusals(numbers.refused_senders)
        self._authenticator = authenticator
        self._cpu = cpu
        self._raw = raw
        self._numbers = numbers
        self._mode = DEFAULT_MODE
        # By namespace and name. None until a policy is first needed, and for an inlet to which none applies.
        self._grants: dict[str, dict[str, _Grant | None]] = {}
        self._applying: dict[str, dict[str, _Grants | None]] = {}
        self._matchers: LRUCache[_Grant, tuple[Matcher, int]] = LRUCache(
            numbers.compiled_bytes, lambda each: each[1]
        )
        self._policies = Policies(client, numbers)
        self._policies.watch.subscribe(self._take_policy)
        self._inlets = {
            kind: watch(as_kind(Object, each.KIND), reduce=lambda obj: trim(_bare(obj)))
            for kind, each in INLET_KINDS.items()
        }
        for kind, inlets in self._inlets.items():
            inlets.subscribe(partial(self._take_inlet, kind))
        # Most installs have no Channel, and may lack the CRD.
        self._channel_seen = asyncio.Event()
        control_plane = watch(
            _ControlPlaneSpec, fields=f"metadata.name={CONTROL_PLANE_KEY.name}", reduce=_bare
        )
        control_plane.subscribe(self._take_mode)
        self._watches: list[Informer[Any]] = [self._policies.watch, self._inlets["Broker"], control_plane]
        self._pods = [authenticator.pods.watch] if authenticator and authenticator.pods else []
        self._unread = self._unready(self._watches)
        for each in self._watches:
            each.on_state_change(lambda: setattr(self, "_unread", self._unready(self._watches)))

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                for watch in (*self._watches, *self._pods):
                    tasks.create_task(watch.run())
                tasks.create_task(self._policies.read_what_fits_again())
                await self._channel_seen.wait()
                await self._inlets["Channel"].run()
        finally:
            if self._authenticator:
                self._authenticator.tokens.close()

    def unready(self) -> str:
        return self._unread or self._unready(self._pods)

    async def admit(self, request: Request, inlet: str) -> EventCheck | None:
        """Raises Denied. If the answer depends on the event too, it returns the check for that."""
        assert self._authenticator
        grants, sender = await self._grants_for(inlet), None
        lenient = grants is None and self._mode == "allow-all"
        try:
            sender = await self._authenticator.identify(request, inlet, patient=not lenient)
            return self._judge(inlet, grants, sender, request.peer)
        except Denied as denial:
            # Where a token is required, `allow-all` means all who have one.
            enforced = not lenient or (sender is None and self._authenticator.pods is None)
            self.refusals.add(inlet, sender.subject if sender else "", request.peer, denial.reason, enforced)
            if enforced:
                raise
        return None

    async def admit_own(self, namespace: str, inlet: str, event: Event, account: str = "") -> None:
        """For a target of ours, whose events need not pass through ingress. Raises Denied.

        A tenant can write any `account` of its own, so that counts only where it can also write the policies.
        """
        grants = await self._grants_for(inlet)
        sender = Sender(subject_of(namespace, SENDER_ACCOUNT), namespace)
        if account and grants and namespace == split_inlet_key(inlet)[1]:
            named = subject_of(namespace, account)
            sender = Sender(named, namespace) if grants.of(named) or named in grants.unconfirmed else sender
        try:
            check = self._judge(inlet, grants, sender, "")
        except Denied as denial:
            enforced = grants is not None or self._mode != "allow-all"
            self.refusals.add(inlet, sender.subject, "", denial.reason, enforced)
            if enforced:
                raise
        else:
            if check:
                await check(event)

    def _judge(self, inlet: str, grants: _Grants | None, sender: Sender, address: str) -> EventCheck | None:
        """Under `allow-all` it answers as the default mode would."""
        kind, namespace, _ = split_inlet_key(inlet)
        if grants is None:
            if sender.namespace == namespace and self._mode != "deny-all":
                return None
            why = "no EventPolicy applies to it, so "
            why += "nobody may" if self._mode == "deny-all" else "only its own namespace may"
        elif matching := grants.of(sender.subject):
            for each in matching:
                if not each.policy.spec.filters:
                    return None
            return partial(self._filter, inlet, matching, sender, address)
        elif sender.subject in grants.unconfirmed:
            raise Denied(503, "an EventPolicy has changed, and its subjects are not resolved yet")
        else:
            why = f"no EventPolicy of that {kind} names it"
        if not sender.subject:
            raise Denied(
                401, f"{address} has no identity, and may not send to {_named(inlet)}: {why}", NO_IDENTITY
            )
        advice = f"add {{sub: '{sender.subject}'}} to spec.from of an EventPolicy beside the {kind}"
        raise Denied(
            403,
            f"{sender.subject} may not send to {_named(inlet)}: {why}. To allow it, {advice}",
            NOT_ALLOWED,
        )

    async def _filter(
        self, inlet: str, grants: list[_Grant], sender: Sender, address: str, event: Event
    ) -> None:
        steps, attributes = 0, attributes_of(event, raw=self._raw)
        for grant in grants:
            meter = Meter()
            if grant.costly or steps > self._numbers.steps_at_once or grant not in self._matchers:
                async with self._cpu.turn(split_inlet_key(inlet)[1]):
                    passes = self._passes(grant, attributes, meter)
            else:
                passes = self._passes(grant, attributes, meter)
            grant.costly |= meter.steps > self._numbers.steps_at_once
            steps += meter.steps + 10
            if passes:
                return
        self.refusals.add(inlet, sender.subject, address, EVENT_NOT_ALLOWED, True)
        why = "the event passes the filters of no EventPolicy that names it"
        raise Denied(
            403, f"{sender.subject} may not send this event to {_named(inlet)}: {why}", EVENT_NOT_ALLOWED
        )

    def _passes(self, grant: _Grant, attributes: Mapping[str, str], meter: Meter) -> bool:
        try:
            compiled = self._matchers[grant]
        except KeyError:
            filters = grant.policy.spec.filters
            size = _BYTES_FOR_A_CHARACTER * len(msgspec.json.encode(filters))
            compiled = self._matchers[grant] = Matcher(Target("", "", "", "", filters=filters)), size
        try:
            return compiled[0].matches(attributes, meter)
        except OverBudget:
            return False

    async def _grants_for(self, inlet: str) -> _Grants | None:
        """None if no policy applies."""
        if self._unread:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._numbers.new_pod_seconds):
                    for watch in self._watches:
                        await watch.wait_settled()
            if self._unread:
                raise Denied(503, "this replica cannot read who may send")
        kind, namespace, name = split_inlet_key(inlet)
        if kind != "Broker":
            name = inlet_name(kind, name)
            await self._read_channels()
        while (grants := self._grants.get(namespace)) and name not in self._applying.setdefault(
            namespace, {}
        ):
            # Checking a policy can take milliseconds, and the policies may change between two turns.
            async with self._cpu.turn(namespace):
                if problem := self._policies.problem(namespace):
                    raise Denied(503, problem)
                if unchecked := next((each for each, grant in grants.items() if grant is None), None):
                    grants[unchecked] = _grant_of(self._policies.watch.objects[Key(namespace, unchecked)])
                elif grants is self._grants.get(namespace):
                    self._applying.setdefault(namespace, {})[name] = self._collect(inlet, grants)
        return self._applying[namespace][name] if grants else None

    async def _read_channels(self) -> None:
        self._channel_seen.set()
        if not self._inlets["Channel"].synced:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._inlets["Channel"].wait_settled(), self._numbers.new_pod_seconds)

    def _collect(self, key: str, grants: dict[str, _Grant | None]) -> _Grants | None:
        kind, namespace, name = split_inlet_key(key)
        inlet = self._inlets[kind].get(Key(namespace, name))
        if inlet is None:
            raise Denied(503, f"this replica has not seen the {kind}'s labels yet")
        applying = None
        for grant in filter(None, grants.values()):
            if inlet.metadata.trimmed and any(each.selector for each in grant.policy.spec.to):
                applying = applying or _Grants()  # with labels left out, it may apply, so it closes the inlet
            elif rules.applies(grant.policy, inlet_name(kind, name), inlet.metadata.labels):
                applying = applying or _Grants()
                applying.add(grant)
        return applying

    def _take_policy(self, old: EventPolicy | None, new: EventPolicy | None) -> None:
        namespace, name = (new or old or EventPolicy()).key
        self._applying.pop(namespace, None)
        grants = self._grants.setdefault(namespace, {})
        if stale := grants.pop(name, None):
            self._matchers.pop(stale, None)
        if new:
            grants[name] = None
        elif not grants:
            del self._grants[namespace]

    def _take_inlet(self, kind: str, old: Object | None, new: Object | None) -> None:
        if old and (new is None or old.metadata.labels != new.metadata.labels):
            self._applying.get(old.key.namespace, {}).pop(inlet_name(kind, old.key.name), None)
        if old and new is None:
            self.refusals.forget(inlet_key(old.key.namespace, inlet_name(kind, old.key.name)))

    def _take_mode(self, _: _ControlPlaneSpec | None, new: _ControlPlaneSpec | None) -> None:
        mode = ((new.spec if new else {}).get("eventing") or {}).get("defaultAuthorizationMode")
        self._mode = next((each for each in get_args(Mode) if each == mode), DEFAULT_MODE)

    @staticmethod
    def _unready(watches: list[Informer[Any]]) -> str:
        """A kind that is not installed has no objects."""
        behind = (each for each in watches if not each.synced and not isinstance(each.error, NotFound))
        return "; ".join(each.problem or f"has not read {each.shape.KIND.plural} yet" for each in behind)


def _named(inlet: str) -> str:
    return "{} {}/{}".format(*split_inlet_key(inlet))


def _bare(obj: T) -> T:
    return replace(obj, metadata=replace(obj.metadata, annotations={}, finalizers=(), owner_references=()))
