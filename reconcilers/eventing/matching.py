"""Pure: whether an event passes one Trigger's filters, and if not, why."""

from collections.abc import Callable, Mapping
from functools import lru_cache

from reconcilers.eventing.cesql import Expression, InvalidExpression
from reconcilers.eventing.targets.model import Target
from reconcilers.eventing.types import Filter

Attributes = Mapping[str, str]
# The reason for a miss, or None for a match.
Test = Callable[[Attributes], str | None]

expression = lru_cache(maxsize=4096)(Expression)


def explain(target: Target, attributes: Attributes) -> str | None:
    return compile_filters(target)(attributes)


def compile_filters(target: Target) -> Test:
    """Compile once, and call it for each event."""
    if target.filters:
        return _all([_compile(each) for each in target.filters])
    wanted = target.filter_attributes.items()
    return _all([_compare(name, "be", value) if value else _present(name) for name, value in wanted])


def _compile(entry: Filter) -> Test:
    dialects = {"be": entry.exact, "start with": entry.prefix, "end with": entry.suffix}
    tests = [_compare(name, how, value) for how, wanted in dialects.items() for name, value in wanted.items()]
    tests += map(_compile, entry.all)
    if entry.any:
        tests.append(_any([_compile(each) for each in entry.any]))
    if entry.not_ is not None:
        tests.append(_not(_compile(entry.not_)))
    if entry.cesql:
        tests.append(_sql(entry.cesql))
    return _all(tests)


_COMPARISONS: dict[str, Callable[[str, str], bool]] = {
    "be": str.__eq__,
    "start with": str.startswith,
    "end with": str.endswith,
}


def _compare(name: str, how: str, wanted: str) -> Test:
    holds = _COMPARISONS[how]

    def test(attributes: Attributes) -> str | None:
        value = attributes.get(name)
        if value is None:
            return f'{name} must {how} "{wanted}", and the event has none'
        return None if holds(value, wanted) else f'{name} must {how} "{wanted}", and is "{value}"'

    return test


def _present(name: str) -> Test:
    return lambda attributes: (
        None if name in attributes else f"{name} must be present, and the event has none"
    )


def _all(tests: list[Test]) -> Test:
    def test(attributes: Attributes) -> str | None:
        for each in tests:
            if miss := each(attributes):
                return miss
        return None

    return tests[0] if len(tests) == 1 else test


def _any(tests: list[Test]) -> Test:
    def test(attributes: Attributes) -> str | None:
        misses = []
        for each in tests:
            if (miss := each(attributes)) is None:
                return None
            misses.append(miss)
        return f"no entry of any matches ({'; '.join(misses)})"

    return test


def _not(inner: Test) -> Test:
    return lambda attributes: None if inner(attributes) else "the filter under not matches"


def _sql(text: str) -> Test:
    try:
        compiled = expression(text)
    except InvalidExpression as error:
        fault = f"cesql is not valid: {error}"
        return lambda _: fault

    def test(attributes: Attributes) -> str | None:
        value, error = compiled.evaluate(attributes)
        if error:
            return f"cesql {text} fails: {error}"
        return None if value is True else f"cesql {text} is not true"

    return test
