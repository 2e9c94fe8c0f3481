"""Makes text and figures fit for a database, for JSON, and for a sentence."""

import math
import re
import unicodedata
from typing import Any

from tracker.base.errors import UserError

# Python calls these printable, yet they draw nothing: fillers, variation selectors and the blank Braille cell.
BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc\U000e0100-\U000e01ef]"
)


def clean(text: str, limit: int | None = None) -> str:
    """Replace what PostgreSQL refuses, NUL characters and lone surrogates, and cut the text to the limit."""
    text = text.replace("\0", "\ufffd").encode(errors="replace").decode()
    return text if limit is None or len(text) <= limit else text[: limit - 1] + "…"


def visible(text: str) -> str:
    """Spell out the characters that could hide code from its reader, such as escapes and changes of direction."""
    text = text.replace("\r\n", "\n")
    return "".join(f"<U+{ord(each):04X}>" if is_invisible(each) else each for each in text)


def is_invisible(character: str) -> bool:
    return not (character.isprintable() or character in "\n\t") or (character > "~" and bool(BLANK.match(character)))


def fold(text: str) -> str:
    """For comparing without regard to case. The databases cannot: SQLite knows the case of ASCII alone."""
    return unicodedata.normalize("NFKC", text).casefold()


def to_json(value: Any) -> Any:
    """A copy with clean text, and with "inf", "-inf" and "nan" for the numbers that JSON lacks."""
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, str):
        return clean(value)
    if isinstance(value, dict):
        return {clean(key): to_json(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [to_json(item) for item in value]
    return value


def figure(value: float | str | None) -> str:
    return "unknown" if value is None else f"{float(value):.3g}"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min".removesuffix(" 0 min")
    return f"{minutes} min {rest} s".removesuffix(" 0 s") if minutes else f"{rest} s"


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def without_credentials(text: str) -> str:
    """Private repositories are often cloned by a URL with a token in it."""
    return re.sub(r"(https?://)[^/\s@]+@", r"\1", text)


def check_tolerance(*bounds: float | None) -> None:
    if any(bound is not None and not (math.isfinite(bound) and bound >= 0) for bound in bounds):
        raise UserError("A tolerance must be a finite number, 0 or more.")
