"""NaN or infinity on one side only."""

from __future__ import annotations

import numpy as np

from .survey import Survey


def evidence(survey: Survey) -> str | None:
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
        f"The output has {what} in {found.count:,} of {survey.pair.size:,} elements, such as "
        f"{survey.pair.place(positions[0])}, where {expected[0]:.6g} was expected."
    )
