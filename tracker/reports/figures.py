"""Reading figures and choosing the worst."""

import math
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from tracker.reports.results import Figures

# The fields of a Tensor that a log has given so far.
Values = dict[str, Any]

NAMES = tuple(each.name for each in fields(Figures))
ERRORS = ("mismatch_percent", "max_abs_diff", "max_rel_diff", "rms_error")


def parse(name: str, text: str) -> float:
    if name in ("mismatched", "total"):
        return int(text)
    value = float(text)
    # One NaN object, so that equal readings compare equal.
    return math.nan if math.isnan(value) else value


def with_percent(values: Values) -> Values:
    """Work the percentage out if it is missing, or was rounded to zero."""
    if values.get("mismatched") and values.get("total") and not values.get("mismatch_percent"):
        return values | {"mismatch_percent": 100 * values["mismatched"] / values["total"]}
    return values


def worst(tensors: Sequence[Values]) -> Values:
    """The worst of each figure. The total goes with the worst count, and tolerances with the worst difference."""
    found: Values = {}
    difference_at: dict[str, float] = {}
    for tensor in map(with_percent, tensors):
        for name, value in tensor.items():
            if name in ERRORS:
                if name not in found or _is_worse(value, found[name]):
                    found[name] = value
            elif name in ("rtol", "atol"):
                difference = tensor.get("max_abs_diff", -1)
                if name not in found or _is_worse(difference, difference_at[name]):
                    found[name], difference_at[name] = value, difference
            elif name == "mismatched" and value > found.get(name, -1):
                found.pop("total", None)
                found |= {each: tensor[each] for each in (name, "total") if each in tensor}
    return found


def _is_worse(value: float, than: float) -> bool:
    return not (value <= than or math.isnan(than))
