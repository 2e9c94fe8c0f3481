"""Errors confined to a border, channel, batch or tail."""

from __future__ import annotations

from .regions import find_region, loud_slice
from .survey import Survey


def evidence(survey: Survey) -> str | None:
    pair, faults = survey.pair, survey.faults
    region = find_region(pair, faults.positions)
    loud = loud_slice(pair, survey.noise)
    if loud and (not region or len(faults.positions) < 10):
        return f"The errors are {loud[1]:.2g} times as large in {loud[0]} as elsewhere."
    if not region:
        return None
    if survey.faulty.count < 0.9 * survey.wrong.count:
        return (
            f"The errors beyond rounding, {survey.faulty.count:,} of {survey.wrong.count:,}, are confined to {region}."
        )
    return f"The errors, in {survey.share_wrong}, are confined to {region}."
