"""The verdict and figures of one output, and of a run with several."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .differences import Array, measure, number_kind


def compare(actual: Any, expected: Any, rtol: float, atol: float) -> dict[str, Any]:
    """The fields of the protocol's Output, but for its name, as plain Python values.

    The verdict is that of numpy's assert_allclose on float64 or complex128 copies, NaN equal to NaN.
    Integers, bools and strings must be equal.
    """
    rtol, atol = float(rtol), float(atol)
    if not (rtol >= 0 and atol >= 0):
        raise ValueError(f"Tolerances must be zero or more, not rtol={rtol:g} and atol={atol:g}.")
    actual, expected = _as_array(actual), _as_array(expected)
    output = {
        "outcome": "shape",
        "dtype": type_name(actual),
        "actual_shape": list(actual.shape),
        "expected_shape": list(expected.shape),
        "rtol": rtol,
        "atol": atol,
        "figures": None,
        "worst": [],
    }
    if actual.shape != expected.shape:
        if {actual.shape, expected.shape} != {(), (1,)}:
            return output
        actual = actual.reshape(expected.shape)
    figures, worst = measure(actual, expected, rtol, atol)
    output["outcome"] = "mismatch" if figures["mismatched"] else "pass"
    output["figures"] = figures
    output["worst"] = [_element(actual, expected, position) for position in worst]
    return output


def summarize(outputs: list[dict[str, Any]]) -> tuple[str, dict[str, Any] | None]:
    """A run's outcome, and the figures of its worst comparable output."""
    outcomes = {output["outcome"] for output in outputs}
    outcome = "shape" if "shape" in outcomes else "mismatch" if "mismatch" in outcomes else "pass"
    comparable = [output["figures"] for output in outputs if output["figures"]]
    return outcome, max(comparable, key=_badness, default=None)


def _badness(figures: dict[str, Any]) -> tuple[float, ...]:
    ranks = (figures.get(name) for name in ("tolerance_used", "mismatch_percent", "max_abs_diff"))
    return (bool(figures.get("mismatched")), *(-math.inf if rank is None else rank for rank in ranks))


def _as_array(value: Any) -> Array:
    array: Array = np.asarray(value)
    if array.dtype.kind == "O" and array.size and all(isinstance(item, (float, np.inexact)) for item in array.flat):
        return np.array(array.tolist())
    return array


def type_name(array: Array) -> str:
    if array.dtype.kind in "SUT" or (
        array.dtype.kind == "O" and array.size and isinstance(array.flat[0], (str, bytes))
    ):
        return "string"
    return str(array.dtype.name) if number_kind(array.dtype) else str(array.dtype)


def _element(actual: Array, expected: Array, position: int) -> dict[str, Any]:
    index = tuple(map(int, np.unravel_index(position, expected.shape)))
    return {"index": list(index), "actual": _text(actual[index]), "expected": _text(expected[index])}


def _text(value: Any) -> str:
    """Text that JSON can carry, whatever bytes the value held."""
    raw = value if isinstance(value, bytes) else str(value).encode(errors="backslashreplace")
    return raw[:200].decode(errors="backslashreplace").replace("\0", "\\x00")
