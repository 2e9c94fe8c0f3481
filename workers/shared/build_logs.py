"""Finds the cause in a failed build's log. A build tool's own last words seldom name the compiler's error."""

import re

ERROR = re.compile(r"\berror\b ?\w*:|undefined reference", re.IGNORECASE)


def error_lines(log: str) -> list[str]:
    return list(filter(ERROR.search, log.splitlines()))
