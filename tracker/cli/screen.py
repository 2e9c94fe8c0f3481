"""Output with a footer that is redrawn in place, where the output goes to a terminal."""

import atexit
import os
import shutil
import sys
import textwrap
from collections.abc import Iterable
from typing import TextIO

from tracker.base.text import clean
from tracker.cli.console import plain, say

ERASE_BELOW, NO_WRAP, WRAP = "\r\x1b[J", "\x1b[?7l", "\x1b[?7h"


class Screen:
    """The footer lies below the cursor, so that a warning which another thread prints meanwhile is never erased.

    Rich's `Live` draws above the cursor, and would take the warning with it.
    """

    def __init__(self, stream: TextIO | None = None) -> None:
        self._stream = stream  # None for standard output
        self._has_footer = False
        atexit.register(self.erase_footer)

    @property
    def can_redraw(self) -> bool:
        """Not in a file, on a plain terminal, or as a job in the background."""
        try:
            stream = self._stream or sys.stdout
            return os.environ.get("TERM", "dumb") != "dumb" and os.tcgetpgrp(stream.fileno()) == os.getpgrp()
        except (OSError, ValueError):
            return False

    def say(self, text: str) -> None:
        self.erase_footer()
        say(text, self._stream)

    def draw_footer(self, lines: Iterable[str]) -> None:
        """An indented line is cut to the screen's width, and any other is wrapped."""
        width, height = shutil.get_terminal_size()
        rows: list[str] = []
        for line in map(plain, lines):
            rows += [clean(line, width)] if line.startswith(" ") else textwrap.wrap(line, width)
        if not (rows := rows[: max(height - 2, 0)]):
            self.erase_footer()
            return
        text = "".join(f"\n{row}" for row in rows)
        # A row of wide characters must not wrap either, or the cursor would not find its way back.
        print(f"{ERASE_BELOW}{NO_WRAP}{text}{WRAP}\r\x1b[{len(rows)}A", end="", file=self._stream, flush=True)
        self._has_footer = True

    def erase_footer(self) -> None:
        if self._has_footer and self.can_redraw:
            print(ERASE_BELOW, end="", file=self._stream, flush=True)
        self._has_footer = False
