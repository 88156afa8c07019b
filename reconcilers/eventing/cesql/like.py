"""LIKE without backtracking: the pieces between `%` signs are found one after another, leftmost first."""

import re
from itertools import takewhile

_SYMBOL = re.compile(r"\\[%_]|.", re.DOTALL)


class Pattern:
    def __init__(self, text: str) -> None:
        # A piece is a run of characters, in which None stands for `_`.
        pieces: list[list[str | None]] = [[]]
        for symbol in _SYMBOL.findall(text):
            if symbol == "%":
                pieces.append([])
            else:
                pieces[-1].append(None if symbol == "_" else symbol[-1])
        # What every match starts and ends with.
        self.prefix = _literal_start(pieces[0])
        self.suffix = _literal_start(pieces[-1][::-1])[::-1]
        self._last_length = len(pieces[-1])
        self._pieces = [
            re.compile("".join("." if each is None else re.escape(each) for each in piece), re.DOTALL)
            for piece in pieces
        ]

    def matches(self, text: str) -> bool:
        if len(self._pieces) == 1:
            return self._pieces[0].fullmatch(text) is not None
        first, *middle, last = self._pieces
        end = len(text) - self._last_length
        found = first.match(text, 0, end) if end >= 0 and last.match(text, end) else None
        for piece in middle:
            found = found and piece.search(text, found.end(), end)
        return found is not None


def _literal_start(piece: list[str | None]) -> str:
    return "".join(filter(None, takewhile(bool, piece)))
