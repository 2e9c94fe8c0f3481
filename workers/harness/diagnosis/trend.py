"""A factor or an offset that runs through all the errors."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ..differences import Array
from .noise import Noise
from .pair import Pair
from .precision import rms

SIGNIFICANT = 5  # standard errors
DOMINANT = 1.25  # times the scatter around it. Rounded weights shift a whole output too, but by less.


class Trend(NamedTuple):
    factor: Any  # complex, for complex tensors
    offset: Any
    size: float  # these two are RMS values, relative to the expected ones
    scatter: float

    def apply(self, expected: Array) -> Array:
        moved: Array = self.factor * expected + self.offset
        return moved


def find_trend(pair: Pair, noise: Noise) -> Trend | None:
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
