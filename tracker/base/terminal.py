"""Turns what a program wrote for a terminal into plain text."""

import re

ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])")
CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def as_shown(output: str) -> str:
    """Without colours or control characters. Of a line that was redrawn, such as a progress bar, the last is left."""
    lines = (line.rstrip("\r").rpartition("\r")[2] for line in ESCAPE.sub("", output).split("\n"))
    return CONTROL.sub("", "\n".join(lines))
