"""Comparing 50M float32 elements, with all figures, against a failing numpy assert_allclose.

Run as `python -m benchmarks.compare_speed`. It needs about 3 GB of memory, for numpy's sake, and exits 1 on a miss.
"""

import sys
import time
import timeit
import tracemalloc
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np
from numpy.typing import NDArray

from workers.harness.compare import compare

ELEMENTS = 50_000_000
RTOL, ATOL = 1e-3, 1e-5
TARGET_RATIO, TARGET_MEGABYTES = 4, 64


def numpy_assert(actual: NDArray[np.float32], expected: NDArray[np.float32]) -> None:
    with suppress(AssertionError):
        np.testing.assert_allclose(actual, expected, rtol=RTOL, atol=ATOL)


def seconds(call: Callable[[], object], number: int = 1) -> float:
    """Processor time, best of three, so that a busy machine skews it less."""
    return min(timeit.repeat(call, timer=time.process_time, number=number, repeat=3)) / number


def peak_megabytes(call: Callable[[], object]) -> float:
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def main() -> int:
    random = np.random.default_rng(0)
    expected = random.standard_normal(ELEMENTS, dtype=np.float32)
    noise = random.standard_normal(ELEMENTS, dtype=np.float32)
    missed = False
    for label, scale in (("a few wrong", 1e-5), ("most wrong", 1e-2)):
        actual = expected + scale * noise
        ours = partial(compare, actual, expected, RTOL, ATOL)
        mine, numpys, megabytes = seconds(ours), seconds(partial(numpy_assert, actual, expected)), peak_megabytes(ours)
        print(f"{label}: {mine:.2f} s against {numpys:.2f} s, {numpys / mine:.1f} times as fast, in {megabytes:.1f} MB")
        missed |= numpys / mine < TARGET_RATIO or megabytes > TARGET_MEGABYTES
    tiny = expected[:60]
    for label, actual in (("passing", tiny), ("failing", tiny + 1)):
        mine = seconds(partial(compare, actual, tiny, RTOL, ATOL), number=1000)
        numpys = seconds(partial(numpy_assert, actual, tiny), number=1000)
        print(f"60 elements, {label}: {mine * 1e6:.0f} µs against {numpys * 1e6:.0f} µs")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
