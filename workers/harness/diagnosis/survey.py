"""Goes once through a pair's elements, and gathers what the labels are judged by.

An element is wrong if it is out of tolerance, and faulty if it is also more wrong than rounding explains.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..compare import Array
from .noise import Noise
from .pair import SAMPLE, Pair, Values, rms

SIGNIFICANT = 5  # standard errors
DOMINANT = 1.25  # times the scatter around it. Rounded weights shift a whole output too, but by less.


class Survey:
    def __init__(self, pair: Pair) -> None:
        self.pair = pair
        self.noise = Noise(pair, pair.sample)
        self.wrong, self.faulty, self.non_finite = Positions(), Positions(), Positions()
        self.largest_error, self.worst = 0.0, 0
        self.passing_rtol = self.passing_atol = 0.0  # each with the other tolerance as it is
        for block in pair.blocks():
            self._add(block)

    @property
    def share_wrong(self) -> str:
        return f"{self.wrong.count:,} of {self.pair.count:,} elements"

    @cached_property
    def faults(self) -> Values:
        """The faulty elements. If most stand far out, those that only just do are left out, as the noise's own tail."""
        faults = self.pair.at(self.faulty.positions)
        clear = faults.error > 2 * self.noise.bound(faults)
        return faults.where(clear) if self.noise.level and clear.sum() > 0.7 * len(clear) else faults

    @cached_property
    def trend(self) -> Trend | None:
        return _find_trend(self.pair, self.noise)

    def _add(self, block: Values) -> None:
        pair, error = self.pair, block.error
        if not np.isfinite(error.max()):
            finite = np.isfinite(block.actual) & np.isfinite(block.expected)
            agree = (block.actual == block.expected) | (np.isnan(block.actual) & np.isnan(block.expected))
            misplaced = block.positions[~finite & ~agree]
            self.non_finite.add(misplaced)
            self.wrong.add(misplaced)
            block, error = block.where(finite), error[finite]
        wrong = error > pair.allowed(block.expected)
        # float64 has lost the last digits of large integers.
        if pair.is_exact and pair.actual.dtype.kind in "iu" and np.abs(block.expected).max(initial=0) >= 2**53:
            index = pair.index(block.positions)
            wrong |= pair.actual[index].astype(np.uint64) != pair.expected[index].astype(np.uint64)
            error = np.maximum(error, wrong)
        if not wrong.any():
            return
        if not wrong.all():
            chosen = np.flatnonzero(wrong)
            block, error = block.where(chosen), error[chosen]
        self.wrong.add(block.positions)
        self.faulty.add(block.positions if pair.is_exact else block.positions[error > self.noise.bound(block)])
        size, worst = np.abs(block.expected), error.argmax()
        self.passing_rtol = max(self.passing_rtol, float(((error - pair.atol) / size).max()))
        self.passing_atol = max(self.passing_atol, float((error - pair.rtol * size).max()))
        if error[worst] > self.largest_error:
            self.largest_error, self.worst = float(error[worst]), int(block.positions[worst])


class Positions:
    """Counts positions, and keeps all of them or a fair sample."""

    def __init__(self) -> None:
        self.count = 0
        self._kept: list[Array] = [np.arange(0)]
        self._held, self._share = 0, 1.0

    def add(self, positions: Array) -> None:
        self.count += len(positions)
        self._kept.append(self._thin(positions, self._share))
        self._held += len(self._kept[-1])
        if self._held > 4 * SAMPLE:
            self._kept = [self._thin(self.positions, 0.5)]
            self._held, self._share = len(self._kept[0]), self._share / 2

    @property
    def positions(self) -> Array:
        return np.concatenate(self._kept)

    @cached_property
    def _random(self) -> np.random.RandomState:
        return np.random.RandomState(0)

    def _thin(self, positions: Array, share: float) -> Array:
        if share == 1 or not len(positions):
            return positions
        chosen = self._random.randint(len(positions), size=self._random.binomial(len(positions), share))
        return positions[np.unique(chosen)] if share < 0.1 else positions[self._random.rand(len(positions)) < share]


class Trend(NamedTuple):
    """A factor or an offset that runs through all the errors."""

    factor: Any  # complex, for complex tensors
    offset: Any
    size: float  # these two are RMS values, relative to the expected ones
    scatter: float

    def apply(self, expected: Array) -> Array:
        moved: Array = self.factor * expected + self.offset
        return moved


def _find_trend(pair: Pair, noise: Noise) -> Trend | None:
    _, actual, expected = pair.sample
    # Weighted, so that a few large values cannot decide it.
    scale = np.maximum(np.abs(expected), noise.typical or 1.0)
    error, slope, step = (actual - expected) / scale, expected / scale, (noise.typical or 1.0) / scale

    def fit(*columns: Array) -> tuple[Any, float, float]:
        design = np.stack(columns, axis=1)
        gram = np.einsum("ij,ik->jk", design.conj(), design)
        weights = np.linalg.lstsq(gram, np.einsum("ij,i->j", design.conj(), error), rcond=None)[0]
        fitted = (design * weights).sum(axis=1)
        return weights, rms(fitted), rms(error - fitted)

    count = int(np.count_nonzero((expected != 0) | (actual != 0)))
    if count < 2 or not np.isfinite(error).all():
        return None
    (gain,), *by_factor = fit(slope)
    (shift,), *by_offset = fit(step)
    best = min(
        Trend(1 + gain, 0, *by_factor), Trend(1, shift * (noise.typical or 1.0), *by_offset), key=lambda t: t.scatter
    )
    if count >= 5 and best.scatter > pair.precision.epsilon * max(1, best.size):
        (gain, shift), size, scatter = fit(slope, step)
        if scatter < best.scatter / (1.2 if count > 30 else 5):
            best = Trend(1 + gain, shift * (noise.typical or 1.0), size, scatter)
    stands_out = best.size > best.scatter * max(DOMINANT, SIGNIFICANT / math.sqrt(count - 1), 40 / count**2)
    return best if stands_out else None
