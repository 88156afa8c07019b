"""Reads the files that `plan` is given, as kubectl would. An error never quotes a line: it may hold a password."""

import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from reconcilers.api import ConfigurationError

Document = dict[str, Any]

MAX_BYTES = 4 << 20
_MAX_NODES = 500_000
_DEEPEST = 64
_JSON_START = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"')
_ESCAPE = re.compile(rb"\\(?:ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|\\)", re.IGNORECASE)


class _Loader(yaml.CSafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        None, None, f"the key {key.value!r} is repeated", key.start_mark
                    )
                seen.add(key.value)
        # The API server drops a null, and JSON has only text for keys.
        return {
            str(key): value
            for key, value in super().construct_mapping(node, deep).items()
            if value is not None
        }

    def construct_yaml_float(self, node: yaml.ScalarNode) -> float:
        number = super().construct_yaml_float(node)
        return int(number) if number.is_integer() else number


# To Kubernetes a date is text, so is a lone `=`, and 4.0 is a whole number.
_Loader.yaml_constructors = _Loader.yaml_constructors | {
    "tag:yaml.org,2002:timestamp": _Loader.construct_yaml_str,
    "tag:yaml.org,2002:value": _Loader.construct_yaml_str,
    "tag:yaml.org,2002:float": _Loader.construct_yaml_float,
}


def read_documents(source: str, content: bytes) -> list[Document]:
    if len(content) > MAX_BYTES:
        raise ConfigurationError(f"{source} is larger than {MAX_BYTES >> 20} MiB; split it")
    if _JSON_START.match(content):
        # YAML reads all JSON, except a character that is escaped as a surrogate pair.
        content = _ESCAPE.sub(lambda found: b"\\U%08x" % ord(json.loads(b'"%b"' % found[0].lower())), content)
    try:
        _check_size(content)
        documents = list(yaml.load_all(content, _Loader))
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        # An unquoted password that starts with ! reads as a tag, which the problem would repeat.
        problem = "a value starts with !; quote it" if "the tag" in str(error.problem) else error.problem
        if "cannot start any token" in str(problem):
            problem = "a tab, ` or @ starts a key or a value; indent with spaces, and quote such a value"
        raise ConfigurationError(f"{source}{line}: not valid YAML: {problem}") from None
    except yaml.YAMLError:
        raise ConfigurationError(f"{source} holds bytes that are not text; save it as UTF-8") from None
    except (ValueError, KeyError):
        raise ConfigurationError(f"{source} holds a number or a tagged value that cannot be read") from None
    return [
        each for number, document in enumerate(documents, 1) for each in _objects(document, source, number)
    ]


def _check_size(content: bytes) -> None:
    """Counts nodes as they will be once aliases are expanded, without expanding them."""
    nodes, sizes = 0, dict[str, int]()
    open_nodes: list[tuple[str | None, int]] = []
    for event in yaml.parse(content, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, nodes))
            sizes[event.anchor or ""] = _MAX_NODES  # what an alias inside its own anchor comes to
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = open_nodes.pop()
            sizes[anchor or ""] = nodes - before
        nodes += sizes.get(event.anchor or "", 1) if isinstance(event, yaml.AliasEvent) else 1
        if nodes > _MAX_NODES or len(open_nodes) > _DEEPEST:
            problem = f"it has over {_MAX_NODES} values or over {_DEEPEST} levels"
            raise yaml.MarkedYAMLError(None, None, problem, event.start_mark)  # type: ignore[arg-type]


def _objects(document: Any, source: str, number: int) -> Iterator[Document]:
    if document is None:
        return
    if not isinstance(document, dict) or not all(
        isinstance(document.get(key), str) for key in ("apiVersion", "kind")
    ):
        raise ConfigurationError(
            f"{source}, document {number}: a Kubernetes object needs apiVersion and kind"
        )
    if document["kind"].endswith("List") and isinstance(document.get("items"), list):
        for item in document["items"]:
            yield from _objects(item, source, number)
    else:
        yield document
