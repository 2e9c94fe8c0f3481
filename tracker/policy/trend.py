"""Whether a failure has become clearly worse or better."""

from typing import Literal, NamedTuple

FACTOR = 2.0  # smaller changes come from the seed alone
PERCENT_POINTS = 10.0


class Error(NamedTuple):
    mismatch_percent: float | None
    max_abs_diff: float | None


def trend(before: Error, after: Error) -> Literal["worse", "better"] | None:
    if _grew(before, after):
        return "worse"
    return "better" if _grew(after, before) else None


def _grew(before: Error, after: Error) -> bool:
    (old_percent, old_diff), (new_percent, new_diff) = before, after
    if old_diff is not None and new_diff is not None and new_diff > old_diff and new_diff >= FACTOR * old_diff:
        return True
    return old_percent is not None and new_percent is not None and new_percent - old_percent >= PERCENT_POINTS
