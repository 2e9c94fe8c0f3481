"""Vertical axes, each with a place for what no axis holds: zero among logarithms, NaN, infinity, or no figure."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tracker.web.charts.style import Json

MOST_TICKS = 3
SMALLEST, LARGEST = 1e-75, 1e75  # figures beyond are drawn here, or the axis would overflow a float
MOST_NINES = 6  # that a tick spells out


class Scale(NamedTuple):
    place: Callable[[float], float]
    axis: Json


def log_scale(values: Iterable[float], top_label: str, most_ticks: int = MOST_TICKS) -> Scale:
    """An empty `top_label` says that nothing is off the scale."""
    exponents = [math.log10(_bounded(value)) for value in values if 0 < value < math.inf] or [0]
    low, high = math.floor(min(exponents)), math.ceil(max(exponents))
    step = max(1, math.ceil((high - low) / (most_ticks - 1)))
    low, high = low // step * step, math.ceil(high / step) * step
    step = max(step, (high - low) // (most_ticks - 1))  # rounding the ends out may have made room for one more tick
    bottom, top = low - step, high + step
    ticks = {10.0**bottom: "0"} | {10.0**power: _power(power) for power in range(low, high + 1, step)}
    if top_label:
        ticks[10.0**top] = top_label
    highest = top if top_label else high
    margin = (highest - bottom) * 0.3 / most_ticks
    return Scale(_between(10.0**bottom, 10.0**top), _axis(ticks, "log", bottom - margin, highest + margin))


def linear_scale(values: Iterable[float], top_label: str, unit: str = "") -> Scale:
    """From zero. What is larger than all of `values` goes off the scale too."""
    largest = max((_bounded(value) for value in values if 0 < value < math.inf), default=100.0)
    decade = 10.0 ** math.floor(math.log10(largest))
    high = next(decade * times for times in (1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10) if decade * times >= largest)
    top = 1.3 * high
    ticks = {value: f"{value:.3g}{unit}" for value in (0.0, high / 2, high)} | ({top: top_label} if top_label else {})
    highest, place = top if top_label else high, _between(0.0, top)
    axis = _axis(ticks, "linear", -0.12 * highest, 1.12 * highest)
    return Scale(lambda value: top if place(value) > high else place(value), axis)


def percent_scale(values: Iterable[float], top_label: str) -> Scale:
    return linear_scale(values, top_label, "%")


def cosine_scale(values: Iterable[float], bottom_label: str) -> Scale:
    """Each further nine takes the same room."""

    def nines(cosine: float) -> float:
        return math.inf if cosine >= 1 else -math.log10(1 - cosine) if cosine > -math.inf else -math.inf

    def tick(count: int) -> str:
        return f"1 \N{MINUS SIGN} 1e-{count}" if count > MOST_NINES else f"{1 - 10.0**-count:g}" if count >= 0 else ""

    scale = _rising_scale(map(nines, values), 1, tick, "1", bottom_label)
    return Scale(lambda cosine: scale.place(nines(cosine)), scale.axis)


def snr_scale(values: Iterable[float], bottom_label: str) -> Scale:
    return _rising_scale(values, 5, lambda decibels: f"{decibels} dB", "exact", bottom_label)


def _rising_scale(values: Iterable[float], unit: int, tick: Callable[[int], str], best: str, worst: str) -> Scale:
    """For a figure of which more is better: infinity lies above the others, and a failure with no figure below."""
    values = list(values)
    finite = [value / unit for value in values if math.isfinite(value)]
    low = math.floor(min(finite, default=0))
    high = max(math.ceil(max(finite, default=0)), low + 1)
    step = math.ceil((high - low) / MOST_TICKS)
    bottom, top = unit * (low - 0.4 * (high - low)), unit * (high + 0.4 * (high - low))
    ticks: dict[float, str] = {unit * each: tick(unit * each) for each in range(low, high + 1, step) if finite}
    ticks |= ({top: best} if math.inf in values else {}) | ({bottom: worst} if worst else {})
    start, end = bottom if worst else unit * low, top if top in ticks else unit * high
    margin = 0.12 * (end - start)
    axis = _axis(ticks, "linear", start - margin, end + margin)
    return Scale(lambda value: value if math.isfinite(value) else top if value > 0 else bottom, axis)


def _between(bottom: float, top: float) -> Callable[[float], float]:
    return lambda value: top if not math.isfinite(value) else _bounded(value) if value > 0 else bottom


def _bounded(value: float) -> float:
    return min(max(value, SMALLEST), LARGEST)


def _axis(ticks: dict[float, str], kind: str, start: float, end: float) -> Json:
    return {"type": kind, "range": [start, end], "tickvals": list(ticks), "ticktext": list(ticks.values())}


def _power(exponent: int) -> str:
    return f"{10.0**exponent:g}" if -3 <= exponent <= 3 else f"1e{exponent}"
