"""A constant factor or offset."""

from __future__ import annotations

from typing import Any

import numpy as np

from .noise import FEWEST, Noise
from .pair import Pair, Values
from .precision import BFLOAT16, FLOAT32, rms
from .survey import Survey
from .trend import Trend


def evidence(survey: Survey) -> str | None:
    pair = survey.pair
    if pair.is_text or pair.expected.dtype.kind == "b":
        return None
    trend = _round_trend(pair) if pair.size == 1 else survey.trend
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
    elif count < FEWEST:
        margin += min(removed / 20, BFLOAT16.epsilon * size)
    blocks = (undone(block.finite()) for block in pair.blocks())
    return all((block.error <= 3 * noise.bound(block) + margin).all() for block in blocks)


def _number(value: Any, neutral: int) -> str:
    """With enough digits to show how it differs from no change."""
    if abs(value.imag) < 1e-3 * abs(value - neutral):
        value = value.real
    digits = 3 + max(0, -int(np.floor(np.log10(abs(value - neutral))))) * neutral
    return f"{value:.{digits + 1 - neutral}g}" if np.isreal(value) else f"({value:.{digits}g})"
