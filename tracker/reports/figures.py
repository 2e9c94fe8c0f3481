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
    for tensor in sorted(tensors, key=lambda tensor: _badness(tensor.get("max_abs_diff", -1)), reverse=True):
        found = {name: tensor[name] for name in ("rtol", "atol") if name in tensor} | found
    for name in ERRORS:
        if printed := [tensor[name] for tensor in map(with_percent, tensors) if name in tensor]:
            found[name] = max(printed, key=_badness)
    if counted := [tensor for tensor in tensors if "mismatched" in tensor]:
        most = max(counted, key=lambda tensor: tensor["mismatched"])
        found |= {name: most[name] for name in ("mismatched", "total") if name in most}
    return found


def _badness(value: float) -> tuple[bool, float]:
    return (True, 0) if math.isnan(value) else (False, value)
