"""LIKE in time linear in the text. The pieces between `%` signs are found one after another, leftmost first."""

import re
from typing import NamedTuple

from reconcilers.eventing.filters.cesql.meter import Meter

_UNESCAPED_PERCENT = re.compile(r"(?<!\\)%")
_UNDERSCORES = re.compile(r"(?<!\\)(_+)")
# `str.find` may compare the whole needle at each position, so it gets only short ones.
_LONGEST_NEEDLE = 64
_STEPS_FOR_A_RUN = 3


class _Piece(NamedTuple):
    """The part of a pattern between two `%` signs: its length, and its runs of literal text by offset."""

    length: int
    runs: tuple[tuple[int, str], ...]

    def fits(self, text: str, start: int) -> bool:
        return all(text.startswith(run, start + offset) for offset, run in self.runs)

    def find(self, text: str, start: int, end: int, meter: Meter) -> int:
        """Where its first occurrence in `text[start:end]` begins, or -1."""
        if end - start < self.length:
            return -1
        if not self.runs:
            return start
        # The underscores at its two ends only narrow where the rest may lie.
        lead, (last_offset, last_run) = self.runs[0][0], self.runs[-1]
        width = last_offset + len(last_run) - lead
        start, end = start + lead, end - (self.length - lead - width)
        if len(self.runs) == 1 and width <= _LONGEST_NEEDLE:
            found = text.find(last_run, start, end)
            meter.spend(((end if found < 0 else found) - start) * width // 256)
        else:
            found = self._shift_and(text, start, end, width, meter)
        return found - lead if found >= 0 else -1

    def _shift_and(self, text: str, start: int, end: int, width: int, meter: Meter) -> int:
        """Bit n of `state` says that the last n + 1 characters match the first n + 1 of the piece."""
        lead, opening = self.runs[0]
        first = text.find(opening[0], start, end - width + 1)
        if first < 0:
            return -1
        wildcards, masks = (1 << width) - 1, dict[str, int]()
        for offset, run in self.runs:
            for position, character in enumerate(run, offset - lead):
                masks[character] = masks.get(character, 0) | 1 << position
                wildcards ^= 1 << position
        masks = {character: mask | wildcards for character, mask in masks.items()}
        state, index = 0, first
        for index in range(first, end):
            state = (state << 1 | 1) & masks.get(text[index], wildcards)
            if state.bit_length() == width:
                break
        meter.spend((index - first + 3 * width) * (1 + width // 512))
        return index - width + 1 if state.bit_length() == width else -1


class Pattern:
    __slots__ = ("_pieces", "_steps", "prefix", "suffix")

    def __init__(self, text: str) -> None:
        self._pieces = tuple(map(_piece, _UNESCAPED_PERCENT.split(text)))
        self._steps = _STEPS_FOR_A_RUN * sum(1 + len(each.runs) for each in self._pieces)
        first, last = self._pieces[0], self._pieces[-1]
        # What every match starts and ends with.
        self.prefix = "".join(run for offset, run in first.runs if offset == 0)
        self.suffix = "".join(run for offset, run in last.runs if offset + len(run) == last.length)

    def matches(self, text: str, meter: Meter | None = None) -> bool:
        meter = meter or Meter()
        meter.spend(self._steps)
        first, last = self._pieces[0], self._pieces[-1]
        if len(self._pieces) == 1:
            return len(text) == first.length and first.fits(text, 0)
        start, end = first.length, len(text) - last.length
        if start > end or not (first.fits(text, 0) and last.fits(text, end)):
            return False
        for piece in self._pieces[1:-1]:
            if (found := piece.find(text, start, end, meter)) < 0:
                return False
            start = found + piece.length
        return True


def _piece(text: str) -> _Piece:
    length, runs = 0, []
    # The split alternates between literal text and underscores.
    for index, part in enumerate(_UNDERSCORES.split(text)):
        if part and index % 2 == 0:
            part = part.replace("\\%", "%").replace("\\_", "_")
            runs.append((length, part))
        length += len(part)
    return _Piece(length, tuple(runs))
