"""Vertical axes with a place for what has none: zero on a log axis, NaN, infinity, and a failure with no figure."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from tracker.web.charts.style import Json

MOST_TICKS = 3
SMALLEST, LARGEST = 1e-75, 1e75  # figures beyond are drawn here, or the axis would overflow a float


@dataclass(frozen=True)
class Scale:
    bottom: float  # where zero is drawn
    top: float  # where all that is off the scale is drawn
    axis: Json

    def place(self, value: float) -> float:
        if not math.isfinite(value):
            return self.top
        return _bounded(value) if value > 0 else self.bottom


def log_scale(values: Iterable[float], top_label: str) -> Scale:
    """An empty `top_label` says that nothing is off the scale."""
    exponents = [math.log10(_bounded(value)) for value in values if 0 < value < math.inf] or [0]
    low, high = math.floor(min(exponents)), math.ceil(max(exponents))
    step = max(1, math.ceil((high - low) / (MOST_TICKS - 1)))
    low, high = low // step * step, math.ceil(high / step) * step
    step = max(step, (high - low) // 2 if high - low > 2 * step else step)
    bottom, top = low - step, high + step
    ticks = {10.0**bottom: "0"} | {10.0**power: _power(power) for power in range(low, high + 1, step)}
    if top_label:
        ticks[10.0**top] = top_label
    highest = top if top_label else high
    margin = (highest - bottom) * 0.1
    return Scale(10.0**bottom, 10.0**top, _axis(ticks, "log", bottom - margin, highest + margin))


def percent_scale(values: Iterable[float], top_label: str) -> Scale:
    largest = max((_bounded(value) for value in values if 0 < value < math.inf), default=100.0)
    unit = 10.0 ** math.floor(math.log10(largest))
    high = next(unit * times for times in (1, 2, 5, 10) if unit * times >= largest)
    top = 1.5 * high
    ticks = {value: f"{value:.3g}%" for value in (0.0, high / 2, high)} | ({top: top_label} if top_label else {})
    highest = top if top_label else high
    return Scale(0.0, top, _axis(ticks, "linear", -0.12 * highest, 1.12 * highest))


def _bounded(value: float) -> float:
    return value if SMALLEST <= value <= LARGEST else min(max(value, SMALLEST), LARGEST)


def _axis(ticks: dict[float, str], kind: str, start: float, end: float) -> Json:
    return {"type": kind, "range": [start, end], "tickvals": list(ticks), "ticktext": list(ticks.values())}


def _power(exponent: int) -> str:
    return f"{10.0**exponent:g}" if -3 <= exponent <= 3 else f"1e{exponent}"
