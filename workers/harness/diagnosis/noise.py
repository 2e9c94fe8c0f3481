"""Estimates how much error rounding accounts for in each element, from the bulk of the others.

Rounding touches all elements alike, so an element's error is held against its neighbours' and not against a fixed
bound. Errors are modelled as `level * hypot(expected, knee)`: relative above the knee, and absolute below it, where a
sum has cancelled and relative errors are huge.
"""

from __future__ import annotations

import math
from typing import Iterator, NamedTuple

import numpy as np

from ..compare import Array
from .pair import BFLOAT16, FLOAT16, FLOAT32, Pair, Precision, Values, rms

MIN_POPULATION = 8  # with fewer elements, no level is estimated
# The largest relative noise that counts as rounding, by the fraction bits that the result's values use: a long
# bfloat16 sum, a float16 sum of a few thousand terms, and a few layers with bfloat16 inputs.
HIGHEST_LEVEL = {7: 0.016, 10: 0.007, 23: 0.006, 52: 1e-5}
LONG_SUM = 400  # epsilons that a float32 or float64 total of up to a million terms may drift by
MEDIAN, LOW_QUANTILE = 0.6745, 0.189  # of a normal variable's magnitude, at 50% and 15%


class Knee(NamedTuple):
    """One height for the tensor, or one for each slice along an axis: channels often differ in scale."""

    heights: Array
    stride: int = 1

    def scale(self, values: Values) -> Array:
        many = len(self.heights) > 1
        height = self.heights[values.positions // self.stride % len(self.heights)] if many else self.heights[0]
        size = np.abs(values.expected)
        scale: Array = np.maximum(size, height) + 0.4 * np.minimum(size, height)  # as hypot, but faster
        return scale


class Noise:
    """The model, fitted to a sample. A `level` of 0 means that only the tensor's own type excuses any error."""

    def __init__(self, pair: Pair, sample: Values) -> None:
        self.population = population = _informative(sample)
        sizes = np.abs(sample.expected[sample.expected != 0])
        small, large = np.quantile(sizes, (0.25, 0.75)) if len(sizes) else (0.0, 0.0)
        self.typical = min(float(large), rms(sizes))
        self.grid = _grid(pair.precision, population)
        self.level = 0.0
        self._knee = Knee(np.array([self.typical]))
        self._slack = 0.0 if pair.is_exact else pair.precision.slack
        self._floor = min(self._slack, FLOAT32.slack) * float(small) + pair.precision.smallest
        self._reach = 2.5 + 1.5 * math.sqrt(2 * math.log(pair.count))  # in levels: the largest of many lies further out
        if len(population.positions) >= MIN_POPULATION and self.typical and not pair.is_exact:
            self._estimate(pair)

    def bound(self, values: Values) -> Array:
        """The largest error that rounding explains in each."""
        bound = self.least_bound(values)
        return bound + self._reach * self.level * self.scale(values) if self.level else bound

    def least_bound(self, values: Values) -> Array:
        """What the tensor's own type explains, however exact the other elements are."""
        bound: Array = self._slack * np.abs(values.expected) + self._floor
        return bound

    def scale(self, values: Values) -> Array:
        return self._knee.scale(values)

    def _estimate(self, pair: Pair) -> None:
        population = self.population
        # An error under half a step shows as none.
        error = np.maximum(population.error, pair.precision.spacing(population.expected) / 8)
        self._knee = min(self._knees(pair, error), key=lambda knee: _misfit(error, knee.scale(population)))
        scale = self.scale(population)
        ratios = error / scale
        low, median, high = np.quantile(ratios, (0.15, 0.5, 0.9))
        stretch = max(1.0, float(np.median(scale / np.maximum(np.abs(population.expected), self.typical))))
        highest = HIGHEST_LEVEL[max(self.grid.bits, 7)] * (1 - len(ratios) ** -0.5) / stretch
        level = median / MEDIAN
        if level > highest or low / LOW_QUANTILE < level / 20:  # most may be faulty, so go by the smallest errors
            level = low / LOW_QUANTILE
            for _ in range(3):
                level = np.median(ratios[ratios <= 5 * level]) / MEDIAN
        elif high < 8 * level:  # a heavy tail, rather than a fault
            level = min(max(level, high / 1.645), highest)
        # Around a large mean even garbage is relatively close, but rounding leaves the variation standing.
        spread = np.median(np.abs(population.expected - population.expected.mean()))
        hides_variation = level > LONG_SUM * FLOAT32.epsilon / 4 and 0 < spread < 2 * MEDIAN * level * np.median(scale)
        self.level = 0.0 if level > highest or hides_variation else float(level)

    def _knees(self, pair: Pair, error: Array) -> Iterator[Knee]:
        size = np.abs(self.population.expected)
        order, few = np.argsort(size), max(len(size) // 10, 4)
        # Absolute noise shows in the next smallest values too; a fault in the smallest ones does not.
        absolute = min(_robust_median(error[order[:few]]), 3 * _robust_median(error[order[few : 2 * few]]))
        large = order[len(size) // 2 :]
        relative = _robust_median(error[large] / np.maximum(size[large], self.typical / 1e6))
        height = 1.5 * absolute / relative / self.typical
        yield Knee(np.clip([height], 0.5 / len(size) ** 0.5 if len(size) < 100 else 1e-6, 4) * self.typical)
        for axis, index in enumerate(pair.index(self.population.positions)):
            if 1 < pair.shape[axis] <= len(size) / MIN_POPULATION:
                counts = np.bincount(index, minlength=pair.shape[axis])
                heights = np.bincount(index, size, len(counts)) / counts
                heights[(counts < 3) | (heights == 0)] = self.typical
                if heights.max() > 6 * heights.min():
                    yield Knee(2.5 * heights, math.prod(pair.shape[axis + 1 :]))


def _robust_median(errors: Array) -> float:
    """Their median, without those that a fault has made far larger than the smallest."""
    return float(np.median(errors[errors <= 100 * np.quantile(errors, 0.25)])) if len(errors) else 0.0


def _informative(sample: Values) -> Values:
    """Without what an activation or a mask has clamped, since that hides the noise."""
    sample = sample.where(sample.actual != 0)
    size = np.abs(sample.expected)
    clamped = (size == size.max(initial=0)) & (sample.actual == sample.expected)
    return sample.where(~clamped) if 1 < clamped.sum() < 0.7 * len(size) else sample


def _grid(declared: Precision, population: Values) -> Precision:
    """The format that the result was last kept in, which can be coarser than its type."""
    for coarse in (BFLOAT16, FLOAT16, FLOAT32):
        if coarse.bits < declared.bits and coarse.holds(population.actual) and not coarse.holds(population.expected):
            return coarse
    return declared


def _misfit(error: Array, scale: Array) -> float:
    """The negative log-likelihood of Laplace noise, with outliers clipped."""
    ratios = error / scale
    return float(np.log(scale).mean() + np.log(np.minimum(ratios, 8 * np.median(ratios)).mean()))
