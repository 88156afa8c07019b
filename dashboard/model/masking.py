"""Takes passwords out of objects and messages before anyone sees them."""

import json
import re
from collections.abc import Sequence
from typing import Any

from reconcilers.runtime.process.masking import MASK, mask_text

_MAX_DEPTH = 64
_SECRET_WORD = r"(?:password|passwd|secret|token|api[-_]?key|signature)"
_SECRET_FIELD = re.compile(rf"{_SECRET_WORD}$", re.IGNORECASE)


def mask_object(document: dict[str, Any], sensitive: Sequence[str]) -> dict[str, Any]:
    """A masked copy. Annotations that repeat the object, as kubectl's last-applied one does, are masked too."""
    paths = [tuple(path.split(".")) for path in sensitive]
    masked: dict[str, Any] = _mask(document, paths)
    for name, text in document.get("metadata", {}).get("annotations", {}).items():
        if text.lstrip().startswith("{"):
            masked["metadata"]["annotations"][name] = _mask_copy(text, paths)
    return masked


def _mask_copy(text: str, paths: list[tuple[str, ...]]) -> str:
    try:
        copy = json.loads(text)
        # Some tools store the spec alone.
        masked = _mask(copy, [*paths, *(path[1:] for path in paths if path[0] == "spec")])
    except (ValueError, RecursionError):
        return MASK if re.search(_SECRET_WORD, text, re.IGNORECASE) else mask_text(text)
    return text if masked == copy else json.dumps(masked, separators=(",", ":"))


def _mask(node: Any, paths: list[tuple[str, ...]], depth: int = 0) -> Any:
    if () in paths or depth > _MAX_DEPTH:
        return MASK
    if isinstance(node, str):
        return mask_text(node)
    if isinstance(node, list):
        return [_mask(each, paths, depth + 1) for each in node]
    if isinstance(node, dict):
        return {
            name: MASK
            if isinstance(value, str) and _SECRET_FIELD.search(name)
            else _mask(value, [path[1:] for path in paths if path[0] == name], depth + 1)
            for name, value in node.items()
        }
    return node
