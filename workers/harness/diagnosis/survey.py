"""One pass over every element: which are wrong, and which of those are more wrong than rounding explains."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from ..differences import Array
from .noise import Noise
from .pair import SAMPLE, Pair, Values
from .trend import Trend, find_trend


class Finds:
    """Counts positions, and keeps all of them or a fair sample."""

    def __init__(self) -> None:
        self.count = 0
        self._kept: list[Array] = [np.arange(0)]
        self._held, self._share = 0, 1.0
        self._random: np.random.RandomState | None = None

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

    def _thin(self, positions: Array, share: float) -> Array:
        if share == 1 or not len(positions):
            return positions
        self._random = self._random or np.random.RandomState(0)
        chosen = self._random.randint(len(positions), size=self._random.binomial(len(positions), share))
        return positions[np.unique(chosen)] if share < 0.1 else positions[self._random.rand(len(positions)) < share]


class Survey:
    def __init__(self, pair: Pair) -> None:
        self.pair = pair
        self.noise = Noise(pair, pair.sample)
        self.wrong, self.faulty, self.non_finite = Finds(), Finds(), Finds()
        self.largest_error, self.worst = 0.0, 0
        self.passing_rtol = self.passing_atol = 0.0  # each with the other tolerance as it is
        for block in pair.blocks():
            self._add(block)

    @property
    def share_wrong(self) -> str:
        return f"{self.wrong.count:,} of {self.pair.size:,} elements"

    @cached_property
    def faults(self) -> Values:
        """Without the few that only just stand out, when the rest stand far out: they are the noise's own tail."""
        faults = self.pair.at(self.faulty.positions)
        clear = faults.error > 2 * self.noise.bound(faults)
        return faults.where(clear) if self.noise.level and clear.sum() > 0.7 * len(clear) else faults

    @cached_property
    def trend(self) -> Trend | None:
        return find_trend(self.pair, self.noise)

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
