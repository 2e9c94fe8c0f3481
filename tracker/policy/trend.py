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
    if before.max_abs_diff is not None and after.max_abs_diff is not None:
        if after.max_abs_diff > 0 and after.max_abs_diff >= FACTOR * before.max_abs_diff:
            return after.max_abs_diff != before.max_abs_diff
    if before.mismatch_percent is None or after.mismatch_percent is None:
        return False
    return after.mismatch_percent - before.mismatch_percent >= PERCENT_POINTS
