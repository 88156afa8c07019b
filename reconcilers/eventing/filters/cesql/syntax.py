"""Turns text into a tree of bounded size.

The parser is written by hand because tenants' expressions are parsed on shared event loops, and a generated one
took 50 ms for the longest. It keeps its own stack, since parentheses may nest deeper than Python's calls can.
"""

import re
from typing import Any

import msgspec

MAX_LENGTH = 4096
MAX_DEPTH = 64

_TOKEN = re.compile(
    r"""[ \t\r\n]*+(?:
      (?P<name>[0-9]*+[a-zA-Z][a-zA-Z0-9_]*+)
    | (?P<digits>[0-9]++)
    | (?P<string>'(?:\\.|[^'\\]++)*+'|"(?:\\.|[^"\\]++)*+")
    | (?P<symbol>!=|<>|<=|>=|.|\Z))""",
    re.DOTALL | re.VERBOSE,
)
_KEYWORDS = frozenset({"AND", "OR", "XOR", "NOT", "LIKE", "IN", "EXISTS", "TRUE", "FALSE"})
_END = ""

# How tightly each operator binds, in the order in which the specification lists them.
_BRACKET, _POSTFIX, _PREFIX = 0, 7, 8
_CHAINED = {"XOR": 1, "OR": 2, "AND": 3}
_BINARY = {"=": 4, "!=": 4, "<>": 4, "<": 4, "<=": 4, ">": 4, ">=": 4, "+": 5, "-": 5, "*": 6, "/": 6, "%": 6}


class InvalidExpression(ValueError):
    pass


class Node(msgspec.Struct, frozen=True, gc=False):
    """`value` is the literal, the name of the attribute or function, or the pattern of a LIKE."""

    operator: str
    operands: tuple["Node", ...] = ()
    value: Any = None
    depth: int = 1


class _Unfinished(msgspec.Struct):
    """An operator or an open bracket that still lacks its last operand."""

    binding: int
    operator: str
    operands: list[Node]
    function: str | None = None

    def finish(self, last: Node) -> Node:
        if self.operator == "(":
            return last
        if self.operator == "NOT IN":
            return _node("NOT", _node("IN", *self.operands, last))
        # Folded, because the lowest integer has no positive twin.
        if self.operator == "negative" and last.operator == "literal" and type(last.value) is int:
            return Node("literal", value=-last.value)
        return _node(self.operator, *self.operands, last, value=self.function)


def parse(text: str) -> Node:
    if len(text) > MAX_LENGTH:
        raise InvalidExpression(f"it has {len(text)} characters, and the limit is {MAX_LENGTH}")
    return _Parser(text).expression()


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = _TOKEN.finditer(text)
        self._stack = [_Unfinished(_BRACKET, _END, [])]
        self._advance()

    def expression(self) -> Node:
        node = self._operand()
        while True:
            kind, stack = self._kind, self._stack
            if kind in _BINARY:
                node = self._finish_tighter(node, _BINARY[kind] - 1)
                stack.append(_Unfinished(_BINARY[kind], "!=" if kind == "<>" else kind, [node]))
            elif kind in _CHAINED:
                node = self._finish_tighter(node, _CHAINED[kind])
                if stack[-1].operator != kind:
                    stack.append(_Unfinished(_CHAINED[kind], kind, []))
                stack[-1].operands.append(node)
            elif kind in ("NOT", "LIKE", "IN"):
                node = self._test(self._finish_tighter(node, _POSTFIX))
                continue
            else:
                node = self._finish_tighter(node, _BRACKET)
                if kind == _END == stack[-1].operator:
                    return node
                if stack[-1].operator != _END and self._skip(")"):
                    node = stack.pop().finish(node)
                    continue
                if kind != "," or stack[-1].operator in (_END, "("):
                    raise self._unexpected()
                stack[-1].operands.append(node)
            self._advance()
            node = self._operand()

    def _operand(self) -> Node:
        """The next single value. The prefixes and open brackets before it go onto the stack."""
        while True:
            kind, word = self._kind, self._word
            if kind not in ("name", "digits", "string", "TRUE", "FALSE", "EXISTS", "NOT", "+", "-", "("):
                raise self._unexpected()
            self._advance()
            if kind == "name":
                if not self._skip("("):
                    return Node("attribute", value=_attribute_name(word))
                if self._skip(")"):
                    return Node("call", value=word.upper())
                self._stack.append(_Unfinished(_BRACKET, "call", [], word.upper()))
            elif kind == "(":
                self._stack.append(_Unfinished(_BRACKET, "(", []))
            elif kind in ("NOT", "-"):
                self._stack.append(_Unfinished(_PREFIX, "NOT" if kind == "NOT" else "negative", []))
            elif kind == "EXISTS":
                return Node("EXISTS", value=_attribute_name(self._expect("name")))
            elif kind in ("digits", "+"):
                return Node("literal", value=int(word if kind == "digits" else self._expect("digits")))
            else:
                return Node("literal", value=_unquote(word) if kind == "string" else kind == "TRUE")

    def _test(self, subject: Node) -> Node:
        """Reads a whole `[NOT] LIKE 'pattern'`, or `[NOT] IN (` with the first value after it."""
        inverted = self._skip("NOT")
        if self._skip("LIKE"):
            like = _node("LIKE", subject, value=_unquote(self._expect("string")))
            return _node("NOT", like) if inverted else like
        self._expect("IN")
        self._expect("(")
        self._stack.append(_Unfinished(_BRACKET, "NOT IN" if inverted else "IN", [subject]))
        return self._operand()

    def _finish_tighter(self, node: Node, binding: int) -> Node:
        while self._stack[-1].binding > binding:
            node = self._stack.pop().finish(node)
        return node

    def _advance(self) -> None:
        self._token = token = next(self._tokens)
        group = token.lastgroup or ""
        self._word = word = token[group]
        if group == "name" and (keyword := word.upper()) in _KEYWORDS:
            self._kind = keyword
        else:
            self._kind = word if group == "symbol" else group

    def _skip(self, kind: str) -> bool:
        if self._kind != kind:
            return False
        self._advance()
        return True

    def _expect(self, kind: str) -> str:
        word = self._word
        if not self._skip(kind):
            raise self._unexpected()
        return word

    def _unexpected(self) -> InvalidExpression:
        if self._kind == _END:
            return InvalidExpression("it ends too early" if self._text.strip() else "it is empty")
        start = self._token.end() - len(self._word)
        if self._kind in ("'", '"'):
            return InvalidExpression(f"the string at character {start + 1} is never closed")
        return InvalidExpression(f"unexpected {self._text[start : start + 20]!r} at character {start + 1}")


def _node(operator: str, *operands: Node, value: Any = None) -> Node:
    depth = 1 + max([each.depth for each in operands])
    if depth > MAX_DEPTH:
        raise InvalidExpression(f"it is nested more than {MAX_DEPTH} levels deep")
    return Node(operator, operands, value, depth)


def _unquote(token: str) -> str:
    return token[1:-1].replace("\\" + token[0], token[0])


def _attribute_name(token: str) -> str:
    if not token.isalnum():
        raise InvalidExpression(f"{token!r} is no attribute name: those have only letters and digits")
    return token.lower()
