"""Decides whether rounding explains the errors. A fault that is called rounding gets ignored, so doubt rules it out."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..summary import COSINE, ELEMENTS, MOST_DECIMALS, SNR
from .noise import LONG_SUM, MIN_POPULATION
from .pair import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, TF32, Precision, Values, parts, rms
from .regions import noisy_slice
from .survey import Survey


def evidence(survey: Survey) -> str | None:
    """The start of a sentence, which goes on with the limits that would pass."""
    if survey.pair.is_exact:
        return None
    cast = cast_to(survey)
    if cast:
        return f"Every value is the expected one rounded to {cast.name}"
    if (survey.faulty.count and not _are_long_sums(survey)) or _is_biased(survey):
        return None
    if noisy_slice(survey.pair, survey.noise):
        return None
    return (
        f"Rounding in {_likely_format(survey)} would explain mismatches of up to {survey.largest_error:.2g} "
        f"among values of about {rms(survey.pair.sample.expected):.3g}"
    )


def cast_to(survey: Survey) -> Precision | None:
    """The coarser format that turns all of the expected values into the actual ones."""
    pair = survey.pair
    if pair.is_exact or not pair.sample.actual.any():
        return None
    for coarse in (BFLOAT16, FLOAT16, TF32, FLOAT32):
        # One value lies next to a round number by chance too often to count if it was cut off.
        for cut in (False, True) if pair.count > 2 else (False,):
            fits = coarse.bits < pair.precision.bits and _is_cast(pair.sample, coarse, cut)
            if fits and all(_is_cast(block.finite(), coarse, cut) for block in pair.blocks()):
                return coarse
    return None


def _is_cast(values: Values, coarse: Precision, cut: bool) -> bool:
    for actual, expected in zip(parts(values.actual), parts(values.expected)):
        step = coarse.spacing(expected)
        got, exact = actual / step, expected / step
        near = got == np.trunc(exact) if cut else (np.abs(got - exact) <= 0.501) & (got == np.rint(got))
        if not near.all():
            return False
    return True


def _are_long_sums(survey: Survey) -> bool:
    """A few totals have no neighbours to be judged by."""
    pair = survey.pair
    if pair.count >= MIN_POPULATION or survey.noise.grid.bits < FLOAT32.bits:
        return False
    drift = max(LONG_SUM * survey.noise.grid.epsilon, 0 if survey.trend else 4 * FLOAT32.epsilon)
    return bool((pair.sample.error <= drift * np.abs(pair.sample.expected)).all())


def _is_biased(survey: Survey) -> bool:
    trend, own = survey.trend, survey.pair.precision
    if trend is None or _are_long_sums(survey):
        return False
    sample = survey.pair.sample
    if (sample.error <= survey.noise.least_bound(sample)).all():
        return False
    shift = rms(trend.apply(sample.expected) - sample.expected) / (rms(sample.expected) or 1)
    # Cutting off the inputs' last bits, as some hardware does, shrinks every product by a known amount.
    shrinks = np.vdot(sample.expected, sample.expected - sample.actual).real > 0
    is_cut = 0.27 < shift / TF32.epsilon < 0.95 or 0.55 < shift / BFLOAT16.epsilon < 0.78
    return not (shrinks and is_cut and trend.scatter > trend.size / 100 and own.bits > TF32.bits)


def _likely_format(survey: Survey) -> str:
    grid, (_, actual, expected) = survey.noise.grid, survey.pair.sample
    error = actual - expected
    level = rms(error) / (rms(expected) or 1)
    if grid.bits < FLOAT32.bits:
        return grid.name
    if level < (LONG_SUM if len(error) < MIN_POPULATION else 64) * FLOAT32.epsilon:
        return FLOAT64.name if grid is FLOAT64 and level < 1e-11 else FLOAT32.name
    if level > TF32.epsilon:
        return BFLOAT16.name
    # A long sum of positive terms averages their errors away, and shrinks the spread of its results as much.
    if rms(error - error.mean()) > 2 * TF32.epsilon * rms(expected - expected.mean()):
        return "bfloat16 inputs to a long sum, or in a finer accumulator,"
    return "TF32 or float16"


def passing_limits(survey: Survey, output: dict[str, Any]) -> str:
    """One for each criterion that the output fails."""
    figures, limits = output["figures"], []
    unmet = output.get("unmet", [ELEMENTS])
    if figures[COSINE] is not None and COSINE in unmet:
        distance = max(1 - figures[COSINE], 10.0**-MOST_DECIMALS)
        limits.append(f"min cosine {1 - float(_round_up(distance)):.15g}")
    if SNR in unmet:
        limits.append(f"min SNR {np.floor(figures[SNR]):g} dB")
    if ELEMENTS in unmet:
        limits.append(_passing_tolerances(survey))
    return " and ".join(limits) or "no min cosine"


def _passing_tolerances(survey: Survey) -> str:
    options = [f"atol {_round_up(survey.passing_atol)}"]
    if survey.passing_rtol < 0.1:
        options.insert(0, f"rtol {_round_up(survey.passing_rtol)}")
    return " or with ".join(options)


def _round_up(value: float) -> str:
    """To two digits."""
    step = 10.0 ** (math.floor(math.log10(value)) - 1) or value
    return f"{(math.floor(value / step * (1 + 1e-9)) + 1) * step:.2g}"
