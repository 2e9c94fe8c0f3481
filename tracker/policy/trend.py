"""Comparing results: how one differs from an earlier one, and why repeats on one revision differ."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable
from enum import StrEnum
from typing import Literal, NamedTuple, Protocol

from workers.protocol import FAILURES, Outcome

FACTOR = 2.0  # smaller changes come from the seed alone
PERCENT_POINTS = 10.0
DECIBELS = 20 * math.log10(FACTOR)
CHANGES = ("broke", "fixed", "worse", "better", "changed", "flaky", "same", "not compared")  # most important first


class Error(NamedTuple):
    mismatch_percent: float | None
    max_abs_diff: float | None
    snr_db: float | None = None  # the only one that follows a whole model's error, where most elements mismatch anyway


class Result(Protocol):
    @property
    def outcome(self) -> str: ...
    @property
    def mismatch_percent(self) -> float | None: ...
    @property
    def max_abs_diff(self) -> float | None: ...


def change(before: Result | None, after: Result | None) -> str:
    """How the result has changed, as one of CHANGES."""
    if not (before and after and {before.outcome, after.outcome} <= {*FAILURES, Outcome.PASS}):
        return "not compared"
    if before.outcome != after.outcome:
        return "fixed" if after.outcome == Outcome.PASS else "broke" if before.outcome == Outcome.PASS else "changed"
    # What CI reports has no SNR.
    errors = (
        Error(each.mismatch_percent, each.max_abs_diff, getattr(each, "snr_db", None)) for each in (before, after)
    )
    return (after.outcome in FAILURES and trend(*errors)) or "same"


def trend(before: Error, after: Error) -> Literal["worse", "better"] | None:
    """Whether an error has clearly grown or shrunk."""
    if _grew(before, after):
        return "worse"
    return "better" if _grew(after, before) else None


def _grew(before: Error, after: Error) -> bool:
    old_percent, new_percent = before.mismatch_percent, after.mismatch_percent
    diffs = before.max_abs_diff, after.max_abs_diff
    old_diff, new_diff = (math.inf if diff != diff else diff for diff in diffs)  # NaN is the worst of all
    if old_diff is not None and new_diff is not None and new_diff > old_diff and new_diff >= FACTOR * old_diff:
        return True
    if before.snr_db is not None and after.snr_db is not None and before.snr_db - after.snr_db >= DECIBELS:
        return True
    return old_percent is not None and new_percent is not None and new_percent - old_percent >= PERCENT_POINTS


class Variation(StrEnum):
    STEADY = "the same result every time"
    INPUT = "depends on the input: each seed always gives its own result"
    DEVICE = "not deterministic: one seed gives different results"
    UNKNOWN = "varies; repeat each seed to tell the input from the device"


def variation(results: Iterable[tuple[int | None, Hashable]]) -> Variation:
    """Why results differ, from each run's seed and its result, such as its outcome and figures."""
    by_seed = defaultdict(list)
    for seed, result in results:
        by_seed[seed].append(result)
    if any(len(set(repeats)) > 1 for repeats in by_seed.values()):
        return Variation.DEVICE
    if len({repeats[0] for repeats in by_seed.values()}) <= 1:
        return Variation.STEADY
    return Variation.INPUT if any(len(repeats) > 1 for repeats in by_seed.values()) else Variation.UNKNOWN
