"""Making text and figures fit for a database, for JSON, and for a sentence."""

import math
import re
from typing import Any

import pydantic_core

from tracker.errors import UserError

SIGNS_OF_TROUBLE = (b"NaN", b"Infinity", rb"\u0000")


def clean(text: str, limit: int | None = None) -> str:
    """Without what PostgreSQL refuses: NUL characters and lone surrogates."""
    if "\0" in text or not text.isascii():
        text = text.replace("\0", "\ufffd").encode(errors="replace").decode()
    return text if limit is None or len(text) <= limit else text[: limit - 1] + "…"


def to_json(value: Any) -> Any:
    """A copy with clean text, and with "inf", "-inf" and "nan" for the numbers that JSON lacks."""
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, str):
        return clean(value)
    if isinstance(value, dict):
        return {clean(key): to_json(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [to_json(item) for item in value]
    return value


def fit_for_json(value: Any) -> Any:
    """As `to_json` for plain data, but it copies only what needs mending. Serialising tells sooner than a walk."""
    try:
        written = pydantic_core.to_json(value, inf_nan_mode="constants")
    except pydantic_core.PydanticSerializationError:  # such as for a lone surrogate
        return to_json(value)
    return to_json(value) if any(sign in written for sign in SIGNS_OF_TROUBLE) else value


def figure(value: float | str | None) -> str:
    return "unknown" if value is None else f"{float(value):.3g}"


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def without_credentials(text: str) -> str:
    """Private repositories are often cloned by a URL with a token in it."""
    return re.sub(r"(https?://)[^/\s@]+@", r"\1", text)


def check_tolerance(*bounds: float | None) -> None:
    if any(bound is not None and not (math.isfinite(bound) and bound >= 0) for bound in bounds):
        raise UserError("A tolerance must be a finite number, 0 or more.")
