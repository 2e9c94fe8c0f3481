"""Why a case does not always give the same result on one revision."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from enum import StrEnum


class Variation(StrEnum):
    STEADY = "the same result every time"
    INPUT = "depends on the input: each seed always gives its own result"
    DEVICE = "not deterministic: one seed gives different results"
    UNKNOWN = "varies; repeat each seed to tell the input from the device"


def variation(results: Iterable[tuple[int | None, Hashable]]) -> Variation:
    """From the seed and the result, such as outcome and figures, of each run."""
    by_seed = defaultdict(list)
    for seed, result in results:
        by_seed[seed].append(result)
    if any(len(set(repeats)) > 1 for repeats in by_seed.values()):
        return Variation.DEVICE
    if len({repeats[0] for repeats in by_seed.values()}) <= 1:
        return Variation.STEADY
    return Variation.INPUT if any(len(repeats) > 1 for repeats in by_seed.values()) else Variation.UNKNOWN
