"""How grave a failure is. A mismatch percent misleads: rounding can touch every element, and a real bug one."""

from workers.harness.diagnosis.labels import GRAVEST_FIRST, ROUNDING, UNEXPLAINED
from workers.protocol import Outcome

LOOKS_LIKE_ROUNDING = "looks like rounding"
ROUNDING_REACH = 1e-3  # the largest relative difference; about one step of float16 or TF32

# A crash is gravest. An exception or a time-out at least says that it failed, but wrong numbers do not.
MILDEST_FIRST = (
    *(ROUNDING, LOOKS_LIKE_ROUNDING, Outcome.TIMEOUT, Outcome.ERROR),
    *(label for label in reversed(GRAVEST_FIRST) if label != ROUNDING),
    *(Outcome.SHAPE, Outcome.CRASH),
)
RANKS: dict[str, int] = {name: rank for rank, name in enumerate(MILDEST_FIRST, 1)}


def severity(outcome: str, diagnosis: str, max_abs_diff: float | str | None, max_rel_diff: float | str | None) -> int:
    """Of a failure, from a run or a report. From 1 up."""
    if outcome in RANKS:
        return RANKS[outcome]
    if diagnosis in GRAVEST_FIRST:
        return RANKS[diagnosis]
    # All that printed figures can suggest. A difference of exactly 1 is more likely a wrong index.
    small = 0 < float(max_rel_diff or 0) <= ROUNDING_REACH and max_abs_diff != 1
    return RANKS[LOOKS_LIKE_ROUNDING if outcome == Outcome.MISMATCH and small else UNEXPLAINED]
