"""The labels other than rounding. Each function gives a sentence of evidence, or None if its label does not fit."""

from __future__ import annotations

import itertools
from typing import Any, Iterator

import numpy as np

from ..compare import Array, compare
from .noise import MIN_POPULATION, Noise
from .pair import BFLOAT16, FLOAT32, SAMPLE, Pair, Values, parts, rms
from .regions import find_region, noisy_slice
from .rounding import cast_to
from .survey import Survey, Trend

CHANCE_OF_ZEROS = 0.02  # above it, wrong integers may all be 0 by luck
MOST_AXES = 6  # whose permutations are tried
PROBES = 64  # faults that a move must explain before it is tried on all
SORTABLE = 16 * SAMPLE  # a larger tensor is compared by a checksum


def non_finite(survey: Survey) -> str | None:
    """There is a NaN or an infinity on one side only."""
    found = survey.non_finite
    if not found.count:
        return None
    positions, actual, expected = survey.pair.at(found.positions)
    kinds = {
        "NaN": np.isnan(actual),
        "an infinity": np.isinf(actual) & ~np.isnan(actual),
        "a number in place of NaN": np.isfinite(actual) & np.isnan(expected),
        "a number in place of an infinity": np.isfinite(actual) & np.isinf(expected),
    }
    what = " or ".join(name for name, where in kinds.items() if where.any())
    return (
        f"The output has {what} in {found.count:,} of {survey.pair.count:,} elements, such as "
        f"{survey.pair.place(positions[0])}, where {expected[0]:.6g} was expected."
    )


def unwritten(survey: Survey) -> str | None:
    """There are zeros where values belong."""
    pair, faults = survey.pair, survey.faults
    zeros = faults.where(faults.actual == 0)
    count = len(zeros.positions)
    if pair.is_text or not count or count < 0.95 * len(faults.positions) or cast_to(survey):
        return None
    if pair.is_exact and (count < 2 or _share_of_zeros(survey) ** count > CHANCE_OF_ZEROS):
        return None  # 0 is as likely a wrong index as any
    if not pair.sample.actual.any() and not any(block.actual.any() for block in pair.blocks()):
        return f"The output is all zeros, where values of up to {survey.largest_error:.3g} belong."
    total = round(survey.faulty.count * count / len(survey.faulty.positions))
    sentence = f"The output is 0 where a value belongs in {total:,} of {pair.count:,} elements"
    region = find_region(pair, zeros.positions)
    if region:
        return f"{sentence}, confined to {region}."
    if count > 10 and (zeros.expected.real < 0).all():
        return f"{sentence}, all of them negative, as if a ReLU had been applied."
    return f"{sentence}, such as {pair.place(zeros.positions[0])}."


def _share_of_zeros(survey: Survey) -> float:
    expected = survey.pair.sample.expected
    return max(float(np.mean(expected == 0)), 1 / (1 + float(np.abs(expected).max())))


def reordered(survey: Survey) -> str | None:
    """The right values are in other places."""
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


def transposed(actual: Array, expected: Array, rtol: float, atol: float) -> str | None:
    """The evidence of `reordered` for an output of the wrong shape."""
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
    if pair.count <= SORTABLE:
        return _sort_alike(survey, pair.at(pair.selection.positions(np.arange(pair.count))).finite())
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


def scaled(survey: Survey) -> str | None:
    """The values are off by a constant factor or offset."""
    pair = survey.pair
    if pair.is_text or pair.expected.dtype.kind == "b":
        return None
    trend = _round_trend(pair) if pair.count == 1 else survey.trend
    if trend is None or not _accounts_for_all(pair, trend):
        return None
    changes = [f"times {_number(trend.factor, 1)}"] if trend.factor != 1 else []
    changes += [f"plus {_number(trend.offset, 0)}".replace("plus -", "minus ")] if trend.offset else []
    return f"Every value is the expected one {', '.join(changes)}."


def _round_trend(pair: Pair) -> Trend | None:
    """Any one value is some multiple of another, so it takes a round factor or offset to mean something."""
    actual, expected = pair.sample.actual[0], pair.sample.expected[0]
    if pair.precision.bits < FLOAT32.bits or float(f"{expected.real:.4g}") == np.float32(expected.real).round(6):
        return None
    factor, offset = (float(f"{value.real:.3g}") for value in (actual / expected, actual - expected))
    fitting = (Trend(factor, 0, 1, 0), Trend(1, float(f"{offset:.1g}"), 1, 0))
    slack = 2 * pair.precision.epsilon * max(abs(actual), abs(expected))
    return next((trend for trend in fitting if abs(trend.apply(expected) - actual) <= slack), None)


def _accounts_for_all(pair: Pair, trend: Trend) -> bool:
    def undone(values: Values) -> Values:
        return values._replace(actual=(values.actual - trend.offset) / trend.factor)

    if abs(trend.factor) < 1e-12:
        return False
    sample = undone(pair.sample)
    slack, size = pair.precision.slack, rms(sample.expected)
    if rms(sample.error) > max(0.3 * rms(sample.expected - sample.expected.mean()), slack * size):
        return False  # little of the expected values shows through, as in a constant output
    noise, removed, count = Noise(pair, sample), rms(pair.sample.error), len(sample.positions)
    # What the rounding of the moved values, and the fit's own uncertainty, can leave.
    margin = slack * abs(trend.offset / trend.factor) + min(2 * rms(sample.error), BFLOAT16.epsilon * size)
    if pair.is_exact:
        margin = 1.5 / abs(trend.factor) if removed > 1 and size > 10 else 1e-6
    elif count < MIN_POPULATION:
        margin += min(removed / 20, BFLOAT16.epsilon * size)
    blocks = (undone(block.finite()) for block in pair.blocks())
    return all((block.error <= 3 * noise.bound(block) + margin).all() for block in blocks)


def _number(value: Any, neutral: int) -> str:
    """With enough digits to show how it differs from no change."""
    if abs(value.imag) < 1e-3 * abs(value - neutral):
        value = value.real
    digits = 3 + max(0, -int(np.floor(np.log10(abs(value - neutral))))) * neutral
    return f"{value:.{digits + 1 - neutral}g}" if np.isreal(value) else f"({value:.{digits}g})"


def localized(survey: Survey) -> str | None:
    """The errors are confined to a border, a channel, a batch or the tail."""
    pair, faults = survey.pair, survey.faults
    region = find_region(pair, faults.positions)
    noisy = noisy_slice(pair, survey.noise)
    if noisy and (not region or len(faults.positions) < 10):
        return f"The errors are {noisy[1]:.2g} times as large in {noisy[0]} as elsewhere."
    if not region:
        return None
    if survey.faulty.count < 0.9 * survey.wrong.count:
        return (
            f"The errors beyond rounding, {survey.faulty.count:,} of {survey.wrong.count:,}, are confined to {region}."
        )
    return f"The errors, in {survey.share_wrong}, are confined to {region}."


def unexplained(survey: Survey) -> str:
    if survey.pair.is_text:
        return f"No pattern fits the strings that differ, {survey.share_wrong}."
    if survey.pair.count == 1:
        return f"One value, off by {survey.largest_error:.3g}, is too little to tell rounding from a fault."
    return (
        f"Neither rounding nor any pattern fits: {survey.share_wrong} differ, by up to "
        f"{survey.largest_error:.3g} where a typical value is {survey.noise.typical:.3g}."
    )
