"""When two runs show the same failure, and so share an experiment."""

from collections.abc import Mapping
from typing import Any

from tracker.models import Run

FIELDS = ("epoch", "environment_id", "outcome", "error_type", "mismatched", "max_abs_diff")


def failure_key(run: Run | Mapping[str, Any]) -> str:
    """The last digits of a difference change with the order of sums, so two are enough."""
    *exact, difference = (getattr(run, name) if isinstance(run, Run) else run[name] for name in FIELDS)
    return " ".join([*map(str, exact), f"{difference or 0:.2g}"])
