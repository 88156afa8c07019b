"""YAML that people can review, and that every tool reads alike."""

import re
from collections.abc import Iterable
from typing import Any

import yaml

# Strings to PyYAML, but booleans or numbers to the parser in kubectl.
_AMBIGUOUS = re.compile(r"[yYnN]|[-+]?\.?\d[\w.+-]*")


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    style = "|" if "\n" in text else "'" if _AMBIGUOUS.fullmatch(text) else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _text)


def as_yaml(documents: Iterable[dict[str, Any]]) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=110)
