"""Pure: what is wrong with a policy, and which inlets it applies to. A broken one errs towards closing an inlet."""

import re
from collections.abc import Iterator, Mapping

import msgspec

from reconcilers.api import Admission, FieldError, Lookup, ObjectReference, Review
from reconcilers.eventing.admission import validate_filters
from reconcilers.eventing.policies.types import (
    ACCOUNT_PREFIX,
    MAX_SPEC,
    EventPolicy,
    Requirement,
    Selector,
    To,
)
from reconcilers.eventing.types import INLET_KINDS, Broker, Channel, split_inlet_name

Faults = Iterator[FieldError]

_LABEL = r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"
_SUBJECT = re.compile(rf"{ACCOUNT_PREFIX}{_LABEL}:[a-z0-9](?:[a-z0-9.-]{{0,251}}[a-z0-9])?")
_PATTERN = re.compile(rf"(?:{ACCOUNT_PREFIX}(?:{_LABEL}:[a-z0-9.-]*|[a-z0-9-]*))?\*")
_LABEL_VALUE = re.compile(r"(?:[A-Za-z0-9](?:[\w.-]{0,61}[A-Za-z0-9])?)?", re.ASCII)
_LABEL_KEY = re.compile(rf"(?:[a-z0-9.-]{{1,253}}/)?(?=.){_LABEL_VALUE.pattern}", re.ASCII)
# Whether each takes values.
_OPERATORS = {"In": True, "NotIn": True, "Exists": False, "DoesNotExist": False}
_INLETS = {(each.KIND.group, kind.lower()): kind for kind, each in INLET_KINDS.items()}
MAX_NAMESPACE_BYTES = 2 * 2**20
TOO_MANY = (
    f"the namespace's EventPolicies are over {MAX_NAMESPACE_BYTES >> 20} MiB in all; delete or merge some"
)
_A_BROKER = f"apiVersion: {Broker.KIND.api_version}, kind: Broker"


def applies(policy: EventPolicy, inlet: str, labels: Mapping[str, str]) -> bool:
    """To the inlet with that `inlet_name` and labels, in the policy's namespace."""
    kind, name = split_inlet_name(inlet)
    return _is_for_all(policy) or any(
        (to.ref.name == name if to.ref else to.selector is not None and _selects(to.selector, labels))
        for to in policy.spec.to
        if _inlet_kind(to) == kind
    )


def size_of(policy: EventPolicy) -> int:
    """What it counts towards `MAX_NAMESPACE_BYTES`."""
    return len(msgspec.json.encode(policy.spec)) + 512


def is_subject(text: str) -> bool:
    return bool(_SUBJECT.fullmatch(text) or _PATTERN.fullmatch(text))


def faults(policy: EventPolicy) -> Faults:
    yield from policy.faults
    if len(msgspec.json.encode(policy.spec)) > MAX_SPEC:
        yield FieldError("spec", f"is over {MAX_SPEC // 1024} KiB; split it into several policies")
        return
    yield from _target_faults(policy)
    for index, source in enumerate(policy.spec.from_):
        path = f"spec.from[{index}]"
        if bool(source.ref) == bool(source.sub):
            yield FieldError(
                path, f"needs exactly one of ref and sub, as in {{sub: '{ACCOUNT_PREFIX}shop:*'}}"
            )
        elif source.ref:
            yield from _required(
                source.ref, f"{path}.ref", "apiVersion: eventing.knative.dev/v1, kind: Trigger, name: feed"
            )
        elif not is_subject(source.sub):
            example = f"{ACCOUNT_PREFIX}shop:checkout, or {ACCOUNT_PREFIX}shop:* for a namespace"
            yield FieldError(f"{path}.sub", f"{source.sub[:100]!r} is no subject; write {example}")
    yield from validate_filters(policy.spec.filters)


def _is_for_all(policy: EventPolicy) -> bool:
    unreadable = any(not each.path.startswith(("spec.from", "spec.filters")) for each in policy.faults)
    return not policy.spec.to or unreadable or any(_target_faults(policy))


def _inlet_kind(to: To) -> str:
    """Empty for a kind that is not ours."""
    named = to.ref or to.selector or Selector()
    return _INLETS.get((named.api_version.partition("/")[0], named.kind.lower()), "")


def _selects(selector: Selector, labels: Mapping[str, str]) -> bool:
    def holds(rule: Requirement) -> bool:
        found = labels.get(rule.key) in rule.values if _OPERATORS[rule.operator] else rule.key in labels
        return found == (rule.operator in ("In", "Exists"))

    return selector.match_labels.items() <= labels.items() and all(map(holds, selector.match_expressions))


def _target_faults(policy: EventPolicy) -> Faults:
    for index, to in enumerate(policy.spec.to):
        path = f"spec.to[{index}]"
        if bool(to.ref) == bool(to.selector):
            yield FieldError(
                path, f"needs exactly one of ref and selector, as in {{ref: {{{_A_BROKER}, name: orders}}}}"
            )
            continue
        named = to.ref or to.selector or Selector()
        path += ".ref" if to.ref else ".selector"
        if to.ref:
            yield from _required(to.ref, path, f"{_A_BROKER}, name: orders")
            if to.ref.namespace not in ("", policy.metadata.namespace):
                yield FieldError(
                    f"{path}.namespace", "must be the policy's own; put the policy beside its Broker"
                )
        elif to.selector:
            yield from _selector_faults(to.selector, path)
        # Other kinds are Knative's to guard. One that only looks like ours would guard nothing, in silence.
        meant = named.kind.lower() in ("broker", "brokers") and named.api_version
        if meant and (named.kind != "Broker" or not named.api_version.startswith(f"{Broker.KIND.group}/")):
            yield FieldError(path, f"names no kind of Broker; write {_A_BROKER}")
        if named.api_version.startswith(Channel.KIND.group) and not _inlet_kind(to):
            fix = f"write apiVersion: {Channel.KIND.api_version}, kind: Channel"
            yield FieldError(path, f"names no kind of Channel; {fix}")


def _selector_faults(selector: Selector, path: str) -> Faults:
    for name, value in (("apiVersion", selector.api_version), ("kind", selector.kind)):
        if not value:
            yield FieldError(
                f"{path}.{name}", f"is required, as in {{{_A_BROKER}, matchLabels: {{team: shop}}}}"
            )
    for key, value in selector.match_labels.items():
        if not _LABEL_KEY.fullmatch(key) or not _LABEL_VALUE.fullmatch(value):
            yield FieldError(f"{path}.matchLabels[{key[:100]}]", "is no label; write one like team: shop")
    for index, rule in enumerate(selector.match_expressions):
        where, example = f"{path}.matchExpressions[{index}]", "{key: team, operator: In, values: [shop]}"
        if not _LABEL_KEY.fullmatch(rule.key):
            yield FieldError(f"{where}.key", f"is no label's key; write it like {example}")
        if rule.operator not in _OPERATORS:
            yield FieldError(f"{where}.operator", f"must be one of {', '.join(_OPERATORS)}, as in {example}")
        elif bool(rule.values) != _OPERATORS[rule.operator]:
            yield FieldError(f"{where}.values", f"go with In and NotIn, and only with those, as in {example}")


def _required(ref: ObjectReference, path: str, example: str) -> Faults:
    for name, value in (("apiVersion", ref.api_version), ("kind", ref.kind), ("name", ref.name)):
        if not value:
            yield FieldError(f"{path}.{name}", f"is required, as in {{{example}}}")


def _warnings(review: Review[EventPolicy]) -> Iterator[str]:
    if not review.object.spec.from_:
        yield "spec.from is empty, so this policy lets nobody send"
    for source in review.object.spec.from_:
        if source.sub.endswith("*") and source.sub.count(":") < 3:
            yield f"{source.sub} reaches past one namespace; for one, write {ACCOUNT_PREFIX}NAMESPACE:*"


async def _may_guard_an_inlet(review: Review[EventPolicy], _: Lookup) -> bool:
    return _is_for_all(review.object) or any(map(_inlet_kind, review.object.spec.to))


ADMISSION = Admission(
    kind=EventPolicy,
    validate=lambda review: faults(review.object),
    warn=_warnings,
    applies=_may_guard_an_inlet,
)
