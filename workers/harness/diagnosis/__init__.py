"""Says why an output is wrong, from the two tensors alone.

`pair` reads the tensors, `survey` finds the wrong elements, and `noise` tells which of those rounding accounts for.
Each label then has a function, in `rounding` or `faults`, that gives a sentence of evidence if the label fits.
`regions` names the part of a tensor that holds the errors, and `picture` makes the data of the run page's plots.
`python -m benchmarks.planted_faults` measures how often the label is right.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..summary import LOCALIZED, NON_FINITE, REORDERED, ROUNDING, SCALED, UNEXPLAINED, UNWRITTEN
from . import faults, rounding
from .pair import Pair
from .picture import make_picture
from .survey import Survey

# The first label that gives evidence is the diagnosis. The last always does.
LABELS = {
    NON_FINITE: faults.non_finite,
    UNWRITTEN: faults.unwritten,
    ROUNDING: rounding.evidence,
    REORDERED: faults.reordered,
    SCALED: faults.scaled,
    LOCALIZED: faults.localized,
    UNEXPLAINED: faults.unexplained,
}
MOST_OUTPUTS, MOST_ELEMENTS = 32, 50_000_000


class Diagnoser:
    """Explains the outputs of one run, until they have been too many or too large."""

    def __init__(self) -> None:
        self._outputs = self._elements = 0

    def explain(
        self, output: dict[str, Any], actual: Any, expected: Any, dtype: str = "", mask: Any = None
    ) -> dict[str, Any]:
        """What `compare` returned, with a `diagnosis` and a `picture` where there are any. It never fails.

        `dtype` names the type that `actual` had before it was widened, if the output does not.
        """
        if output["outcome"] == "pass" or self._outputs >= MOST_OUTPUTS or self._elements >= MOST_ELEMENTS:
            return output
        try:
            actual, expected = np.asarray(actual), np.asarray(expected)
            self._outputs += 1
            self._elements += expected.size
            with np.errstate(all="ignore"):
                tolerance = output["rtol"], output["atol"]
                if output["outcome"] == "shape":
                    return {**output, **_misshapen(actual, expected, *tolerance)}
                if not output["figures"]["mismatched"]:  # only a cosine or an SNR has seen the errors
                    tolerance = 0.0, 0.0
                pair = Pair(actual.reshape(expected.shape), expected, *tolerance, dtype or output["dtype"], mask)
                return {**output, **_mismatched(pair, output)}
        except Exception:  # the verdict stands without a diagnosis
            return output


def _mismatched(pair: Pair, output: dict[str, Any]) -> dict[str, Any]:
    survey = Survey(pair)
    tried = ({"label": label, "evidence": evidence(survey)} for label, evidence in LABELS.items())
    diagnosis = next(each for each in tried if each["evidence"])
    if diagnosis["label"] == ROUNDING:
        diagnosis["evidence"] = (
            f"{diagnosis['evidence']}; it would pass with {rounding.passing_limits(survey, output)}."
        )
    return {"diagnosis": diagnosis, "picture": None if pair.is_text else make_picture(survey)}


def _misshapen(actual: Any, expected: Any, rtol: float, atol: float) -> dict[str, Any]:
    evidence = faults.transposed(actual, expected, rtol, atol)
    return {"diagnosis": {"label": REORDERED, "evidence": evidence}} if evidence else {}
