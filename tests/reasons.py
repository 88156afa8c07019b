"""Finds, in the source, every reason that a built-in controller can put in a condition that is not good."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1] / "reconcilers"
_WORD = re.compile(r"[A-Z][a-z]+([A-Z][A-Za-z]*)*")
# The place of the reason among the arguments of each call that takes one.
_CALLS = {"Stalled": 0, "Failed": 0, "Waiting": 0, "waiting": 1, "mark": 2, "condition": 2, "Condition": 2}
_KEYWORDS = ("reason", "failure")


def _trees():
    return {path: ast.parse(path.read_text()) for path in sorted(ROOT.rglob("*.py"))}


def _texts(node, constants):
    """What an expression can come to, as far as its literals and the modules' constants tell."""
    match node:
        case ast.Constant(str(text)):
            return [text]
        case ast.Name(name) if name in constants:
            return [constants[name]]
        case ast.IfExp(_, one, other):
            return [*_texts(one, constants), *_texts(other, constants)]
        case ast.BoolOp(_, values):
            return [text for each in values for text in _texts(each, constants)]
    return []


def _given(node):
    """The expressions that this node gives as a reason."""
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(_, name), arguments, keywords):
            if name in _CALLS:
                yield from arguments[_CALLS[name] :][:1]
            yield from (each.value for each in keywords if each.arg in _KEYWORDS)
        case ast.Assign([ast.Name("reason")], value):
            yield value
        case ast.ClassDef("Reason", body=body):
            yield from (each.value for each in body if isinstance(each, ast.Assign))


def reasons_in_source():
    """Each reason, with a file that gives it."""
    trees = _trees()
    constants = {
        node.targets[0].id: node.value.value
        for tree in trees.values()
        for node in tree.body
        if isinstance(node, ast.Assign)
        and isinstance(node.targets[0], ast.Name)
        and isinstance(node.value, ast.Constant)
        if isinstance(node.value.value, str)
    }
    return {
        text: str(path.relative_to(ROOT))
        for path, tree in trees.items()
        for node in ast.walk(tree)
        for expression in _given(node)
        for text in _texts(expression, constants)
        if _WORD.fullmatch(text)
    }
