"""Feature gates, and the `--feature-gates` flag that sets them."""

import difflib
import enum
from collections.abc import Iterable
from dataclasses import dataclass

from reconcilers.runtime.sdk.settings import parse_bool


class FlagError(ValueError):
    """A flag names something that does not exist, or gives it a value that it cannot have."""


class Stage(enum.StrEnum):
    """A gate's maturity. Alpha gates are off by default, Beta gates are on, and GA gates cannot be turned off."""

    ALPHA = "Alpha"
    BETA = "Beta"
    GA = "GA"


@dataclass(frozen=True)
class Gate:
    """A feature gate, which `--feature-gates` sets. A controller runs only while all its gates are on."""

    name: str
    stage: Stage
    summary: str

    @property
    def default(self) -> bool:
        return self.stage is not Stage.ALPHA


_GROUPS = {"AllAlpha": Stage.ALPHA, "AllBeta": Stage.BETA}


def resolve_gates(gates: Iterable[Gate], flag: str, *, skip_unknown: bool = False) -> dict[str, bool]:
    """Whether each gate is on. A gate's own entry beats `AllAlpha` and `AllBeta`, whatever the order."""
    known = {gate.name: gate for gate in gates}
    given: dict[str, bool] = {}
    for entry in filter(None, map(str.strip, flag.split(","))):
        name, _, text = (part.strip() for part in entry.partition("="))
        if name not in known and name not in _GROUPS:
            if skip_unknown:
                continue
            raise FlagError(f"unknown feature gate {name!r}{suggestion(name, [*known, *_GROUPS])}")
        try:
            given[name] = parse_bool(text)
        except ValueError:
            raise FlagError(
                f"feature gate {entry!r} needs a value: write {name}=true or {name}=false"
            ) from None
        if name in known and known[name].stage is Stage.GA and not given[name]:
            raise FlagError(f"feature gate {name} is GA and locked to true; remove it from the flag")
    by_stage = {stage: given[group] for group, stage in _GROUPS.items() if group in given}
    return {name: given.get(name, by_stage.get(gate.stage, gate.default)) for name, gate in known.items()}


def suggestion(typed: str, choices: Iterable[str]) -> str:
    spellings = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(typed.lower(), spellings, n=1, cutoff=0)
    return f"; did you mean {spellings[nearest[0]]!r}?" if nearest else ""
