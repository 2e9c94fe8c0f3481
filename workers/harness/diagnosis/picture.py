"""Makes the data of the run page's plots, in a few kilobytes for any tensor. The protocol's Picture has the fields."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..compare import Array
from .pair import SAMPLE, Pair, Values
from .survey import Survey

ROWS, COLUMNS = 32, 40
SHADES = 9  # each half a decade
BINS = 16
POINTS = 40  # of each kind


def make_picture(survey: Survey) -> dict[str, Any]:
    pair = survey.pair
    wrong = pair.at(survey.wrong.positions)
    passing = pair.sample.where(pair.sample.error <= pair.allowed(pair.sample.expected))
    faults = survey.faults.positions if survey.faulty.count else wrong.positions
    # The sample of a large tensor would miss a lone fault.
    rare = pair.at(np.concatenate([survey.faulty.positions, survey.non_finite.positions, [survey.worst]]))
    known = Values(*(np.concatenate(columns) for columns in zip(passing, wrong, rare)))
    shown = Values(*(np.concatenate(columns) for columns in zip(wrong, rare))).finite()
    return {
        **_heatmap(pair, known, faults),
        "passing_ulps": _histogram(pair, passing, pair.count - survey.wrong.count),
        "wrong_ulps": _histogram(pair, wrong.finite(), survey.wrong.count - survey.non_finite.count),
        "ulp_type": "" if pair.is_exact else pair.precision.name,
        "passing_points": _points(passing),
        "wrong_points": _points(shown.where(shown.error > pair.allowed(shown.expected))),
        "sampled": pair.count > SAMPLE,
    }


def _heatmap(pair: Pair, known: Values, faults: Array) -> dict[str, Any]:
    axes = _uneven_axes(pair, faults)
    if len(axes) == 2:
        index, (height, width) = pair.index(known.positions), (pair.shape[axis] for axis in axes)
        row, column = (index[axis] for axis in axes)
    else:  # wrapped like text
        width = pair.size if pair.size <= COLUMNS else math.ceil(math.sqrt(pair.size))
        height, (row, column) = -(-pair.size // width), np.divmod(known.positions, width)
    steps = -(-height // ROWS), -(-width // COLUMNS)
    cells = np.zeros((-(-height // steps[0]), -(-width // steps[1])))
    error = known.error
    agree = (known.actual == known.expected) | (np.isnan(known.actual) & np.isnan(known.expected))
    error = np.where(agree, 0, np.where(np.isfinite(error), error, np.inf))
    np.maximum.at(cells, (row // steps[0], column // steps[1]), error)
    peak = float(cells[np.isfinite(cells)].max(initial=0))
    shades = np.where(cells > 0, np.clip(SHADES + np.ceil(2 * np.log10(cells / (peak or 1))), 1, SHADES), 0)
    text = np.where(np.isinf(cells), "x", shades.astype(int).astype(str))
    if len(axes) == 2 and not pair.selection.is_whole:
        text[~_cells_compared(pair, axes, steps)] = "-"
    return {"cells": ["".join(line) for line in text], "peak": peak, "axes": axes, "steps": steps, "width": width}


def _cells_compared(pair: Pair, axes: list[int], steps: tuple[int, int]) -> Array:
    """Whether each cell holds anything but padding."""
    flags: Array = pair.selection.flags().any(axis=tuple(set(range(len(pair.shape))) - set(axes)))
    for axis, step in enumerate(steps):
        flags = np.logical_or.reduceat(flags, np.arange(0, flags.shape[axis], step), axis)
    return flags


def _uneven_axes(pair: Pair, faults: Array) -> list[int]:
    """The two along which the faults are spread least evenly, or else the last two."""
    axes = [axis for axis, length in enumerate(pair.shape) if length > 1]
    if len(axes) < 2:
        return []
    index = pair.index(faults)

    def unevenness(axis: int) -> float:
        bins = min(pair.shape[axis], COLUMNS)
        counts = np.bincount(index[axis] * bins // pair.shape[axis], minlength=bins)
        return round(float(counts.std() / counts.mean()) * 2) if len(faults) > 1 else 0

    return sorted(sorted(axes, key=lambda axis: (unevenness(axis), axis))[-2:])


def _histogram(pair: Pair, values: Values, total: int) -> list[int]:
    """Bin 0 holds no error, bin 1 up to 1 ULP, and each next one up to four times as much."""
    ulps = values.error / (1 if pair.is_exact else pair.precision.spacing(values.expected))
    bins = np.where(ulps > 0, np.clip(1 + np.ceil(np.log2(ulps) / 2), 1, BINS - 1), 0).astype(int)
    return [round(int(count) * total / len(bins)) for count in np.bincount(bins)] if len(bins) else []


def _points(values: Values) -> list[tuple[float, float]]:
    """Expected and actual, evenly through the expected values, and the worst. Complex ones by their worse part."""
    if not len(values.positions):
        return []
    order = np.argsort(values.expected.real)
    chosen = np.append(order[np.linspace(0, len(order) - 1, POINTS).astype(int)], values.error.argmax())
    values = values.where(chosen[np.unique(values.positions[chosen], return_index=True)[1]])
    difference = values.actual - values.expected
    imaginary = np.abs(difference.imag) > np.abs(difference.real)
    expected, actual = (np.where(imaginary, side.imag, side.real) for side in (values.expected, values.actual))
    return [(float(f"{x:.6g}"), float(f"{y:.6g}")) for x, y in zip(expected, actual)]
