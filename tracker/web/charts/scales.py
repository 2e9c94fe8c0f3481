"""Vertical axes with a place for what has none: zero on a log axis, NaN, infinity, and a failure with no figure."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from tracker.web.charts.style import Json

MOST_TICKS = 3
LARGEST_EXPONENT = 300  # beyond it, Plotly's own arithmetic overflows


@dataclass(frozen=True)
class Scale:
    bottom: float  # where zero is drawn
    top: float  # where all that is off the scale is drawn
    axis: Json

    def place(self, value: float) -> float:
        return min(max(value, self.bottom), self.top) if math.isfinite(value) else self.top


def log_scale(values: Iterable[float], top_label: str) -> Scale:
    """An empty `top_label` says that nothing is off the scale."""
    exponents = [min(max(math.log10(value), -200), 200) for value in values if 0 < value < math.inf] or [0]
    low, high = math.floor(min(exponents)), math.ceil(max(exponents))
    step = max(1, math.ceil((high - low) / (MOST_TICKS - 1)))
    low, high = low // step * step, math.ceil(high / step) * step
    step = max(step, (high - low) // 2 if high - low > 2 * step else step)
    bottom, top = max(low - step, -LARGEST_EXPONENT), min(high + step, LARGEST_EXPONENT)
    ticks = {10.0**bottom: "0"} | {10.0**power: _power(power) for power in range(low, high + 1, step)}
    if top_label:
        ticks[10.0**top] = top_label
    highest = top if top_label else high
    margin = (highest - bottom) * 0.12
    return Scale(10.0**bottom, 10.0**top, _axis(ticks, "log", bottom - margin, min(highest + margin, 308)))


def percent_scale(values: Iterable[float], top_label: str) -> Scale:
    largest = max((value for value in values if 0 < value < math.inf), default=100.0)
    unit = 10.0 ** math.floor(math.log10(max(largest, 1e-12)))
    high = next(unit * times for times in (1, 2, 5, 10) if unit * times >= largest)
    top = 1.5 * high
    ticks = {value: f"{value:.3g}%" for value in (0.0, high / 2, high)} | ({top: top_label} if top_label else {})
    highest = top if top_label else high
    return Scale(0.0, top, _axis(ticks, "linear", -0.12 * highest, 1.12 * highest))


def _axis(ticks: dict[float, str], kind: str, start: float, end: float) -> Json:
    return {"type": kind, "range": [start, end], "tickvals": list(ticks), "ticktext": list(ticks.values())}


def _power(exponent: int) -> str:
    return f"{10.0**exponent:g}" if -2 <= exponent <= 3 else f"1e{exponent}"
