"""The cosine similarity and the signal-to-noise ratio of two tensors, summed up block by block.

A block is summed in float64, scaled if its squares would overflow or vanish. The totals are fractions, which have no
range to leave.
"""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

SMALLEST, LARGEST = 1e-280, 1e280  # a sum of squares between these has lost nothing
PIECE = 8192  # elements; a longer dot product would wake BLAS's threads


class Similarity:
    def __init__(self) -> None:
        # The sums of actual², expected², their product, and their difference².
        self._actual = self._signal = self._product = self._noise = Fraction()

    def add(self, actual: Any, expected: Any, diff: Any, peak: float) -> None:
        """Takes finite values, with |actual - expected| and its largest value, which may have overflowed."""
        wanted = _scaled(expected)
        got = _scaled(actual) if peak else wanted
        both = got.squares + wanted.squares
        noise = _scaled(diff).squares if 0 < peak < math.inf else Fraction()
        if peak < math.inf and 4 * noise <= wanted.squares:  # it saves a pass, and keeps the digits of a cosine near 1
            product = (both - noise) / 2
        else:
            product = Fraction(_dot(got.values, wanted.values)) * got.scale * wanted.scale
        self._actual += got.squares
        self._signal += wanted.squares
        self._product += product
        self._noise += noise if peak < math.inf else both - 2 * product

    @property
    def cosine(self) -> float | None:
        """None if only one side is all zeros, since that has no direction."""
        if not self._noise:
            return 1.0
        if not (self._actual and self._signal):
            return None
        size = min(math.sqrt(self._product**2 / (self._actual * self._signal)), 1.0)
        return -size if self._product < 0 else size

    @property
    def snr_db(self) -> float:
        if not (self._noise and self._signal):
            return -math.inf if self._noise else math.inf
        ratio = self._signal / self._noise
        return 10 * (math.log10(ratio.numerator) - math.log10(ratio.denominator))

    def rms_error(self, count: int) -> float:
        mean = self._noise / count
        half = (mean.numerator.bit_length() - mean.denominator.bit_length()) // 2
        return float(np.ldexp(math.sqrt(mean / Fraction(4) ** half), half))


class _Scaled(NamedTuple):
    values: Any  # real, and divided by the scale
    scale: Fraction | int
    squares: Fraction  # their sum, as they were


def _scaled(values: Any) -> _Scaled:
    if values.dtype.kind == "c":  # as pairs, whose dot product is the real part of the complex one
        values = np.ascontiguousarray(values).view(np.float64)
    squares = _dot(values, values)
    if SMALLEST < squares < LARGEST or not values.any():
        return _Scaled(values, 1, Fraction(squares))
    peak = float(np.abs(values).max())
    values, scale = values / peak, Fraction(peak)
    return _Scaled(values, scale, Fraction(_dot(values, values)) * scale**2)


def _dot(left: Any, right: Any) -> float:
    return sum(float(left[at : at + PIECE].dot(right[at : at + PIECE])) for at in range(0, len(left), PIECE))
