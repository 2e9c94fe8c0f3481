"""Tries each label in turn."""

from __future__ import annotations

from typing import Any

import numpy as np

from . import labels, localized, non_finite, reordered, rounding, scaled, unwritten
from .pair import Pair
from .picture import picture
from .survey import Survey

# Each gives a sentence of evidence, or None if its label does not fit.
TESTS = (
    (labels.NON_FINITE, non_finite.evidence),
    (labels.UNWRITTEN, unwritten.evidence),
    (labels.ROUNDING, rounding.evidence),
    (labels.REORDERED, reordered.evidence),
    (labels.SCALED, scaled.evidence),
    (labels.LOCALIZED, localized.evidence),
)
MOST_OUTPUTS, MOST_ELEMENTS = 32, 50_000_000


class Examiner:
    """Explains the outputs of one run, until they have been too many or too large."""

    def __init__(self) -> None:
        self._outputs = self._elements = 0

    def explain(self, output: dict[str, Any], actual: Any, expected: Any, dtype: str = "") -> dict[str, Any]:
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
                pair = Pair(actual.reshape(expected.shape), expected, *tolerance, dtype or output["dtype"])
                return {**output, **_mismatched(pair)}
        except Exception:  # the verdict stands without a diagnosis
            return output


def _mismatched(pair: Pair) -> dict[str, Any]:
    survey = Survey(pair)
    fitting = ((label, sentence) for label, test in TESTS for sentence in [test(survey)] if sentence)
    label, sentence = next(fitting, None) or (labels.UNEXPLAINED, _unexplained(survey))
    return {"diagnosis": {"label": label, "evidence": sentence}, "picture": None if pair.is_text else picture(survey)}


def _misshapen(actual: Any, expected: Any, rtol: float, atol: float) -> dict[str, Any]:
    sentence = reordered.misshapen_evidence(actual, expected, rtol, atol)
    return {"diagnosis": {"label": labels.REORDERED, "evidence": sentence}} if sentence else {}


def _unexplained(survey: Survey) -> str:
    if survey.pair.is_text:
        return f"No pattern fits the strings that differ, {survey.share_wrong}."
    if survey.pair.size == 1:
        return f"One value, off by {survey.largest_error:.3g}, is too little to tell rounding from a fault."
    return (
        f"Neither rounding nor any pattern fits: {survey.share_wrong} differ, by up to "
        f"{survey.largest_error:.3g} where a typical value is {survey.noise.typical:.3g}."
    )
