"""The labels, and how grave each is. Needs no numpy."""

from __future__ import annotations

from typing import Any

NON_FINITE = "non-finite"
UNWRITTEN = "unwritten"
ROUNDING = "rounding"
REORDERED = "reordered"
SCALED = "scaled"
LOCALIZED = "localized"
UNEXPLAINED = "unexplained"

GRAVEST_FIRST = (NON_FINITE, UNWRITTEN, REORDERED, SCALED, LOCALIZED, UNEXPLAINED, ROUNDING)


def telling_output(outputs: list[dict[str, Any]]) -> dict[str, Any] | None:
    """The one whose diagnosis is the run's. A run is `rounding` only if every output that fails is."""
    failed = [output for output in outputs if output["outcome"] != "pass"]
    diagnosed = [output for output in failed if output.get("diagnosis")]
    if not diagnosed:
        return None
    gravest = min(diagnosed, key=lambda output: GRAVEST_FIRST.index(output["diagnosis"]["label"]))
    return None if gravest["diagnosis"]["label"] == ROUNDING and len(diagnosed) < len(failed) else gravest
