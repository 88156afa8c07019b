"""Pure: whether an event passes one Trigger's filters, and if not, why."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from weakref import WeakValueDictionary

from reconcilers.eventing.filters.cesql import Expression, InvalidExpression, Meter, OverBudget
from reconcilers.eventing.targets.model import Target
from reconcilers.eventing.types import Filter

Attributes = Mapping[str, str]
# Before an attribute's name: the text of its header, where that was percent-encoded. Knative's filters see only that
# text, so comparisons accept either form. CloudEvents SQL cannot name it.
AS_SENT = "%"
# Puts the reason for a miss into words. Delivery never calls it, and so does not pay for the text.
_Miss = Callable[[], str]
_Test = Callable[[Attributes, Meter], _Miss | None]

_STEPS_FOR_A_FILTER = 3
_MOST_REASONS = 10
_COMPARISONS: dict[str, Callable[[str, str], bool]] = {
    "be": str.__eq__,
    "start with": str.startswith,
    "end with": str.endswith,
}

_in_use: WeakValueDictionary[str, Expression] = WeakValueDictionary()


def expression(text: str) -> Expression:
    """The parsed expression, shared by all who hold one of this text. Raises InvalidExpression."""
    found = _in_use.get(text)
    return found or _in_use.setdefault(text, Expression(text))


class Matcher:
    """One Trigger's filters, compiled. That takes a few milliseconds for each long `cesql` expression."""

    def __init__(self, target: Target) -> None:
        wanted = target.filter_attributes.items()
        if target.filters:
            tests = _compile_all(target.filters)
        else:
            tests = [_compare(name, "be", value) if value else _present(name) for name, value in wanted]
        self._test = _all(tests)
        self._steps = _STEPS_FOR_A_FILTER * (sum(map(_size, walk(target.filters))) or len(wanted))

    def matches(self, attributes: Attributes, meter: Meter) -> bool:
        """Give it a new `meter`, whose `steps` then tell the work done. Raises OverBudget."""
        meter.spend(self._steps)
        return self._test(attributes, meter) is None

    def explain(self, attributes: Attributes) -> str | None:
        """Why the event is not delivered, or None if it is."""
        meter = Meter()
        try:
            meter.spend(self._steps)
            miss = self._test(attributes, meter)
        except OverBudget as error:
            return f"the event is parked, because {error}"
        return miss() if miss else None


def explain(target: Target, attributes: Attributes) -> str | None:
    return Matcher(target).explain(attributes)


def walk(filters: Sequence[Filter]) -> Iterator[Filter]:
    """The filters, and all that are nested in them."""
    for entry in filters:
        yield entry
        yield from walk((*entry.all, *entry.any, *([entry.not_] if entry.not_ else ())))


def _size(entry: Filter) -> int:
    return max(1, len(entry.exact) + len(entry.prefix) + len(entry.suffix))


def _compile_all(entries: Sequence[Filter]) -> list[_Test]:
    """As in Knative, an entry that asks nothing is skipped, also under `any` and `not`."""
    return [test for test in map(_compile, entries) if test]


def _compile(entry: Filter) -> _Test | None:
    dialects = {"be": entry.exact, "start with": entry.prefix, "end with": entry.suffix}
    tests = [_compare(name, how, value) for how, wanted in dialects.items() for name, value in wanted.items()]
    tests += _compile_all(entry.all)
    if choices := _compile_all(entry.any):
        tests.append(_any(choices))
    if entry.not_ is not None and (negated := _compile(entry.not_)):
        tests.append(_not(negated))
    if entry.cesql:
        tests.append(_sql(entry.cesql))
    return _all(tests) if tests else None


def _compare(name: str, how: str, wanted: str) -> _Test:
    holds, as_sent = _COMPARISONS[how], AS_SENT + name

    def test(attributes: Attributes, _: Meter) -> _Miss | None:
        value = attributes.get(name)
        if value is None:
            return lambda: f'{name} must {how} "{wanted}", and the event has none'
        if holds(value, wanted) or (as_sent in attributes and holds(attributes[as_sent], wanted)):
            return None
        return lambda: f'{name} must {how} "{wanted}", and is "{value}"'

    return test


def _present(name: str) -> _Test:
    def test(attributes: Attributes, _: Meter) -> _Miss | None:
        return None if name in attributes else lambda: f"{name} must be present, and the event has none"

    return test


def _all(tests: list[_Test]) -> _Test:
    def test(attributes: Attributes, meter: Meter) -> _Miss | None:
        for each in tests:
            if miss := each(attributes, meter):
                return miss
        return None

    return tests[0] if len(tests) == 1 else test


def _any(tests: list[_Test]) -> _Test:
    def test(attributes: Attributes, meter: Meter) -> _Miss | None:
        misses = []
        for each in tests:
            if (miss := each(attributes, meter)) is None:
                return None
            misses.append(miss)
        return lambda: f"no entry of any matches ({_listed(misses)})"

    return test


def _listed(misses: list[_Miss]) -> str:
    more = [f"and {len(misses) - _MOST_REASONS} more"] if len(misses) > _MOST_REASONS else []
    return "; ".join([*(miss() for miss in misses[:_MOST_REASONS]), *more])


def _not(inner: _Test) -> _Test:
    def test(attributes: Attributes, meter: Meter) -> _Miss | None:
        return None if inner(attributes, meter) else lambda: "the filter under not matches"

    return test


def _sql(text: str) -> _Test:
    try:
        compiled = expression(text)
    except InvalidExpression as error:
        fault = f"cesql is not valid: {error}"
        return lambda *_: lambda: fault

    def test(attributes: Attributes, meter: Meter) -> _Miss | None:
        value, error = compiled.evaluate(attributes, meter)
        if error:
            return lambda: f"cesql {text} fails: {error}"
        return None if value is True else lambda: f"cesql {text} is not true"

    return test
