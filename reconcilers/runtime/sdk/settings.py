"""Settings come from the environment. A feature declares each of its own, and its descriptors list them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import durationpy

from reconcilers.kube.errors import ConfigurationError

V = TypeVar("V")


@dataclass(frozen=True)
class Setting(Generic[V]):
    """An environment variable. `default` is text too, and `parse` turns either into the value."""

    name: str
    default: str
    summary: str
    # Raises ValueError with what to write instead.
    parse: Callable[[str], V]


def parse_bool(text: str) -> bool:
    """Parses a `Setting` that is true or false. As in Go, t, f, 1 and 0 do too."""
    if text.lower() not in ("true", "t", "1", "false", "f", "0"):
        raise ValueError("write true or false")
    return text.lower() in ("true", "t", "1")


def parse_duration(text: str) -> float:
    """Parses a `Setting` that is a duration as Go writes it, such as 1m30s, into seconds. A bare number is seconds."""
    try:
        return float(durationpy.from_str(f"{text}s" if text[-1:].isdigit() else text).total_seconds())
    except ValueError:
        raise ValueError("write a duration, such as 500ms, 15s or 1m") from None


def parse_count(text: str) -> int:
    """Parses a `Setting` that is a whole number, 0 or more."""
    if not text.isdecimal():
        raise ValueError("write a whole number, 0 or more")
    return int(text)


def parse_list(text: str) -> tuple[str, ...]:
    """Parses a `Setting` whose items are separated by commas or spaces."""
    return tuple(text.replace(",", " ").split())


NAMESPACE = Setting(
    "PILOTHOUSE_NAMESPACE", "pilothouse-system", "The namespace that Pilothouse runs in.", str
)
CLUSTER_DOMAIN = Setting("PILOTHOUSE_CLUSTER_DOMAIN", "cluster.local", "The cluster's DNS domain.", str)


class Settings:
    """The process's settings. Read one as `settings[SETTING]`. `project` is the Google Cloud project, if needed."""

    def __init__(self, environ: Mapping[str, str], project: str = "") -> None:
        self.environ = environ
        self.project = project
        self._parsed: dict[str, Any] = {}

    def __getitem__(self, setting: Setting[V]) -> V:
        if setting.name not in self._parsed:
            text = self.environ.get(setting.name, "").strip() or setting.default
            try:
                self._parsed[setting.name] = setting.parse(text)
            except ValueError as error:
                raise ConfigurationError(f"{setting.name}={text!r}: {error}") from None
        value: V = self._parsed[setting.name]
        return value

    @property
    def namespace(self) -> str:
        return self[NAMESPACE]

    @property
    def cluster_domain(self) -> str:
        return self[CLUSTER_DOMAIN]
