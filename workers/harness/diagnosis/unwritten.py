"""Zeros where values belong."""

from __future__ import annotations

import numpy as np

from .regions import find_region
from .rounding import cast_to
from .survey import Survey

CHANCE = 0.02


def evidence(survey: Survey) -> str | None:
    pair, faults = survey.pair, survey.faults
    zeros = faults.where(faults.actual == 0)
    count = len(zeros.positions)
    if pair.is_text or not count or count < 0.95 * len(faults.positions) or cast_to(survey):
        return None
    if pair.is_exact and (count < 2 or _share_of_zeros(survey) ** count > CHANCE):
        return None  # 0 is as likely a wrong index as any
    if not pair.sample.actual.any() and not pair.actual.any():
        return f"The output is all zeros, where values of up to {survey.largest_error:.3g} belong."
    total = round(survey.faulty.count * count / len(survey.faulty.positions))
    sentence = f"The output is 0 where a value belongs in {total:,} of {pair.size:,} elements"
    region = find_region(pair, zeros.positions)
    if region:
        return f"{sentence}, confined to {region}."
    if count > 10 and (zeros.expected.real < 0).all():
        return f"{sentence}, all of them negative, as if a ReLU had been applied."
    return f"{sentence}, such as {pair.place(zeros.positions[0])}."


def _share_of_zeros(survey: Survey) -> float:
    expected = survey.pair.sample.expected
    return max(float(np.mean(expected == 0)), 1 / (1 + float(np.abs(expected).max())))
