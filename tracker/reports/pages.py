"""A log is read one page at a time, so memory does not grow with its size."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import accumulate

from tracker.reports import limits
from tracker.reports.damage import repair

PAGE_CHARS = 64 * 1024
MARGIN_CHARS = 2 * 1024


def blocks(pieces: Iterable[str]) -> Iterator[str]:
    """The same text, cut at line ends, or between words where a line is longer than a page."""
    rest = ""
    for piece in pieces:
        rest += piece
        while len(rest) > PAGE_CHARS:
            ends = (rest.rfind(gap, PAGE_CHARS // 2, PAGE_CHARS) for gap in ("\n", " "))
            cut = next((end + 1 for end in ends if end >= 0), PAGE_CHARS)
            yield rest[:cut]
            rest = rest[cut:]
    yield rest


class Page:
    """One repaired block, between margins from its neighbours that let a match run over the edge.

    In `text` each run of white space is one space or one line break. `flat` is the same with spaces alone. Rules match
    `flat`, so line breaks that were lost, doubled or added make no difference to them.
    """

    def __init__(self, before: str, body: str, after: str) -> None:
        self._lines = _lines(body)
        self._squeezed = _squeeze(self._lines)
        head = "\n".join(["", *_squeeze(_lines(before[-MARGIN_CHARS:])), ""])
        middle = "\n".join([*self._squeezed, ""])
        self.text = head + middle + "\n".join([*_squeeze(_lines(after[:MARGIN_CHARS])), ""])
        self.flat = self.text.replace("\n", " ")
        self.start = len(head) - 1
        self.end = self.start + len(middle)

    @cached_property
    def _line_starts(self) -> list[int]:
        return list(accumulate((len(line) + 1 for line in self._squeezed), initial=self.start + 1))

    def excerpt(self, start: int, end: int) -> str:
        """The lines that hold this span and the next few, with their indentation; the middle goes if they are long."""
        first = max(bisect_right(self._line_starts, start + 1) - 1, 0)
        last = min(bisect_right(self._line_starts, end), len(self._lines))
        half = limits.EXCERPT_CHARS // 2 - 3
        if self._line_starts[last] - self._line_starts[first] > end - start + 2 * limits.LINE_CHARS:
            text = self.text[start : end + limits.LINE_CHARS // 2].strip()
        else:
            text = "\n".join(self._lines[first:last])
        return text if len(text) <= limits.EXCERPT_CHARS else f"{text[:half]}\n...\n{text[-half:]}"


def _lines(raw: str) -> list[str]:
    return [line for line in map(str.rstrip, repair(raw).split("\n")) if line] if raw else []


def _squeeze(lines: list[str]) -> list[str]:
    return [" ".join(line.split()) for line in lines]
