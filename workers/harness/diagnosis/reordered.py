"""The right values in other places."""

from __future__ import annotations

import itertools
from typing import Iterator

import numpy as np

from ..compare import compare
from ..differences import Array
from .pair import SAMPLE, Pair, Values
from .precision import BFLOAT16, parts, rms
from .regions import find_region
from .survey import Survey

MOST_AXES = 6
PROBES = 64
SORTABLE = 16 * SAMPLE


def evidence(survey: Survey) -> str | None:
    pair, faults = survey.pair, survey.faults
    if len(faults.positions) < 2:
        return None
    move = _named_move(survey)
    if move:
        return f"The output is the expected one {move}."
    if not _is_shuffled(survey):
        return None
    region = find_region(pair, faults.positions)
    return (
        f"The right values are in other places, in {survey.share_wrong}{f', confined to {region}' if region else ''}."
    )


def misshapen_evidence(actual: Array, expected: Array, rtol: float, atol: float) -> str | None:
    if actual.size != expected.size or actual.size < 2:
        return None
    orders = itertools.permutations(range(expected.ndim)) if expected.ndim <= MOST_AXES else ()
    fitting = (order for order in orders if expected.transpose(order).shape == actual.shape)
    for order in itertools.islice(fitting, 24):
        moved = expected.transpose(order)
        corner = (slice(8),) * moved.ndim
        if all(compare(actual[part], moved[part], rtol, atol)["outcome"] == "pass" for part in (corner, ...)):
            return f"The output is the expected one transposed by {order}."
    return None


def _named_move(survey: Survey) -> str | None:
    pair, faults = survey.pair, survey.faults
    probes = faults.where(slice(None, None, len(faults.positions) // PROBES + 1))

    def explains(moved: Array, values: Values) -> bool:
        left = np.abs(values.actual - moved.flat[values.positions].astype(values.actual.dtype))
        size = np.maximum(np.abs(values.actual), survey.noise.typical)
        limit = 0 if pair.is_exact else 4 * BFLOAT16.epsilon * size
        return bool((left <= limit).all()) and rms(left) < rms(values.error) / 8

    checks = (probes, faults, pair.sample)
    return next((name for name, moved in _moves(pair) if all(explains(moved, each) for each in checks)), None)


def _moves(pair: Pair) -> Iterator[tuple[str, Array]]:
    """Views of the expected values, whose row-major order is that of a wrong output."""
    expected = pair.expected
    axes = [axis for axis, length in enumerate(pair.shape) if length > 1]
    shuffles = list(itertools.permutations(axes))[1:] if len(axes) <= MOST_AXES else []
    orders = [tuple(dict(zip(axes, each)).get(axis, axis) for axis in range(expected.ndim)) for each in shuffles]
    for order in orders:
        moved = expected.transpose(order)
        yield f"transposed by {order}{'' if moved.shape == pair.shape else ' and stored in the same shape'}", moved
    for axis in axes:
        yield f"reversed along axis {axis}", np.flip(expected, axis)
    if len(axes) > 1:
        yield "reversed along every axis", np.flip(expected)
    for order in orders if expected.flags.c_contiguous else ():
        stored = expected.reshape([pair.shape[axis] for axis in order])
        yield f"read as if it were stored transposed by {order}", stored.transpose(np.argsort(order))


def _is_shuffled(survey: Survey) -> bool:
    pair = survey.pair
    if len(survey.faulty.positions) == survey.faulty.count and _sort_alike(survey, pair.at(survey.faulty.positions)):
        return True
    if pair.size <= SORTABLE:
        return _sort_alike(survey, pair.at(np.arange(pair.size)).finite())
    return _checksum_difference(pair) == 0


def _sort_alike(survey: Survey, values: Values) -> bool:
    """Two draws from one distribution sort nearly alike too, so the match must be far closer than theirs."""
    sides = [[*parts(side), side.real + side.imag] if side.dtype.kind == "c" else [side] for side in values[1:]]
    count = len(values.positions)
    for actual, expected in zip(*sides):
        ordered = np.sort(expected)
        left = np.sort(actual) - ordered
        if survey.pair.is_exact:
            if left.any() or not values.error.any():
                return False
            continue
        drift = np.array([piece.mean() for piece in np.array_split(left, min(count, 16))])
        if (np.abs(left) > 4 * BFLOAT16.epsilon * np.maximum(np.abs(ordered), survey.noise.typical)).any():
            return False
        if rms(drift) > 0.15 * rms(values.error) / count**0.5:
            return False
    return True


def _checksum_difference(pair: Pair) -> int:
    """0 if both hold exactly the same values, in any order."""
    total = 0
    for block in pair.blocks():
        for sign, side in ((1, block.actual), (-1, block.expected)):
            bits = np.nan_to_num(side + 0.0, copy=False).view(np.uint64)
            bits = (bits ^ (bits >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15)
            total += sign * int((bits ^ (bits >> np.uint64(32))).sum())
    return total % 2**64
