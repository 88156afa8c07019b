"""Turns text into a tree of bounded size."""

import functools
from dataclasses import dataclass
from typing import Any

import lark

MAX_LENGTH = 4096
MAX_DEPTH = 64

# Rules run from the loosest binding to the tightest, in the order that the specification lists operators.
_GRAMMAR = r"""
?start: xor
?xor: or ("XOR"i or)*
?or: and ("OR"i and)*
?and: comparison ("AND"i comparison)*
?comparison: sum | comparison COMPARE sum -> binary
?sum: product | sum (PLUS | MINUS) product -> binary
?product: test | product TIMES test -> binary
?test: unary
     | test [NOT] "LIKE"i STRING -> like
     | test [NOT] "IN"i "(" xor ("," xor)* ")" -> among
?unary: atom | NOT unary -> inverse | MINUS unary -> negative
?atom: PLUS? DIGITS -> integer
     | STRING -> string
     | (TRUE | FALSE) -> boolean
     | NAME -> attribute
     | "EXISTS"i NAME -> exists
     | NAME "(" (xor ("," xor)*)? ")" -> call
     | "(" xor ")"

NOT: "NOT"i
TRUE: "TRUE"i
FALSE: "FALSE"i
PLUS: "+"
MINUS: "-"
TIMES: /[*\/%]/
COMPARE: /!=|<>|<=|>=|=|<|>/
NAME: /[0-9]*[a-z][a-z0-9_]*/i
DIGITS: /[0-9]+(?![0-9a-zA-Z])/
STRING: /'(?:\\.|[^'\\])*'/s | /"(?:\\.|[^"\\])*"/s
%ignore /[ \t\r\n]+/
"""


class InvalidExpression(ValueError):
    pass


@dataclass(frozen=True)
class Node:
    """`value` is the literal, the name of the attribute or function, or the pattern of a LIKE."""

    operator: str
    operands: tuple["Node", ...] = ()
    value: Any = None
    depth: int = 1


def parse(text: str) -> Node:
    if len(text) > MAX_LENGTH:
        raise InvalidExpression(f"it has {len(text)} characters, and the limit is {MAX_LENGTH}")
    try:
        tree: Any = _parser().parse(text)
    except lark.UnexpectedInput as error:
        raise InvalidExpression(_describe(text, error)) from None
    assert isinstance(tree, Node)
    return tree


def _describe(text: str, error: lark.UnexpectedInput) -> str:
    if isinstance(error, lark.UnexpectedToken) and error.token.type == "$END":
        return "it ends too early" if text.strip() else "it is empty"
    position = error.pos_in_stream or 0
    if isinstance(error, lark.UnexpectedCharacters) and text[position] in "'\"":
        return f"the string at character {position + 1} is never closed"
    return f"unexpected {text[position : position + 20]!r} at character {position + 1}"


def _node(operator: str, *operands: Node, value: Any = None) -> Node:
    depth = 1 + max((each.depth for each in operands), default=0)
    if depth > MAX_DEPTH:
        raise InvalidExpression(f"it is nested more than {MAX_DEPTH} levels deep")
    return Node(operator, operands, value, depth)


def _unquote(token: str) -> str:
    return token[1:-1].replace("\\" + token[0], token[0])


def _attribute_name(token: str) -> str:
    if not (token.isascii() and token.isalnum()):
        raise InvalidExpression(f"{str(token)!r} is no attribute name: those have only letters and digits")
    return token.lower()


class _Builder(lark.Transformer[lark.Token, Node]):
    def __default__(self, rule: str, children: list[Node], _meta: object) -> Any:
        if rule.startswith("_"):  # lark's own rules for repetition
            return lark.Tree(rule, list(children))
        return _node(rule.upper(), *children)

    def binary(self, children: list[Any]) -> Node:
        left, operator, right = children
        return _node("!=" if operator == "<>" else str(operator), left, right)

    def like(self, children: list[Any]) -> Node:
        subject, inverted, pattern = children
        test = _node("LIKE", subject, value=_unquote(pattern))
        return _node("NOT", test) if inverted else test

    def among(self, children: list[Any]) -> Node:
        subject, inverted, *members = children
        test = _node("IN", subject, *members)
        return _node("NOT", test) if inverted else test

    def inverse(self, children: list[Any]) -> Node:
        return _node("NOT", children[1])

    def negative(self, children: list[Any]) -> Node:
        operand = children[1]
        # Folded, because the lowest integer has no positive twin.
        if operand.operator == "literal" and type(operand.value) is int:
            return _node("literal", value=-operand.value)
        return _node("negative", operand)

    def integer(self, children: list[str]) -> Node:
        return _node("literal", value=int(children[-1]))

    def string(self, children: list[str]) -> Node:
        return _node("literal", value=_unquote(children[0]))

    def boolean(self, children: list[str]) -> Node:
        return _node("literal", value=children[0].lower() == "true")

    def attribute(self, children: list[str]) -> Node:
        return _node("attribute", value=_attribute_name(children[0]))

    def exists(self, children: list[str]) -> Node:
        return _node("EXISTS", value=_attribute_name(children[0]))

    def call(self, children: list[Any]) -> Node:
        return _node("call", *children[1:], value=children[0].upper())


@functools.cache
def _parser() -> lark.Lark:
    return lark.Lark(_GRAMMAR, parser="lalr", lexer="basic", transformer=_Builder())
