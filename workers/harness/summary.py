"""Sums up compared outputs as one outcome, one diagnosis or one line of text.

An output is a dict with the fields of the protocol's Output. This module needs no numpy, so the tracker imports it too.
"""

from __future__ import annotations

import math
import re
from typing import Any

# The labels of a diagnosis.
NON_FINITE = "non-finite"
UNWRITTEN = "unwritten"
ROUNDING = "rounding"
REORDERED = "reordered"
SCALED = "scaled"
LOCALIZED = "localized"
UNEXPLAINED = "unexplained"
GRAVEST_FIRST = (NON_FINITE, UNWRITTEN, REORDERED, SCALED, LOCALIZED, UNEXPLAINED, ROUNDING)

# The criteria that an output can fail.
ELEMENTS, COSINE, SNR = "elements", "cosine", "snr_db"
MOST_DECIMALS = 9  # of a cosine
MISPLACED = "NaN or infinity in the wrong places"
NUMBER = r"-?(?:inf|\d+(?:\.\d+)?(?:e[+-]\d+)?)"
# What `unmet_text` can say of one criterion.
UNMET = (
    rf"(?:cosine|SNR) {NUMBER}(?: dB)? is below {NUMBER}(?: dB)?|cosine is undefined and must be at least {NUMBER}"
    rf"|[\d,]+ of [\d,]+ elements (?:differ|are beyond rtol {NUMBER} and atol {NUMBER})|{MISPLACED}"
)

# How ONNX Runtime refuses a model that is too new for it.
UNSUPPORTED = re.compile(
    r"NOT_IMPLEMENTED|Unsupported model IR version|Unknown model file format version|not a registered function/op"
    r"|official support for domain \S* ?is till opset|is under development and support for this is limited"
)

FIGURE_NAMES = {
    "mismatch_percent": "mismatch %",
    "max_abs_diff": "max abs diff",
    "max_rel_diff": "max rel diff",
    "rms_error": "RMS error",
    COSINE: "cosine",
    SNR: "SNR",
    "tolerance_used": "tolerance used",
    "rtol": "rtol",
    "atol": "atol",
    "min_cosine": "min cosine",
    "min_snr": "min SNR",
}


def summarize(outputs: list[dict[str, Any]]) -> tuple[str, dict[str, Any] | None]:
    """A run's outcome, and the figures of its worst comparable output."""
    outcomes = {output["outcome"] for output in outputs}
    outcome = "shape" if "shape" in outcomes else "mismatch" if "mismatch" in outcomes else "pass"
    return outcome, (worst_output(outputs) or {}).get("figures")


def worst_output(outputs: list[dict[str, Any]]) -> dict[str, Any] | None:
    return max((output for output in outputs if output["figures"]), key=_badness, default=None)


def _badness(output: dict[str, Any]) -> tuple[float, ...]:
    figures = output["figures"]
    is_wrong = output.get("unmet") or (output.get("elementwise", True) and figures.get("mismatched"))
    ranks = (figures.get(name) for name in ("tolerance_used", "mismatch_percent", "max_abs_diff"))
    return (bool(is_wrong), *(-math.inf if rank is None else rank for rank in ranks))


def gravest_output(outputs: list[dict[str, Any]]) -> dict[str, Any] | None:
    """The output whose diagnosis is the run's. A run is `rounding` only if every output that fails is."""
    failed = [output for output in outputs if output["outcome"] != "pass"]
    diagnosed = [output for output in failed if output.get("diagnosis")]
    if not diagnosed:
        return None
    gravest = min(diagnosed, key=lambda output: GRAVEST_FIRST.index(output["diagnosis"]["label"]))
    return None if gravest["diagnosis"]["label"] == ROUNDING and len(diagnosed) < len(failed) else gravest


def cosine_text(cosine: float) -> str:
    """With two digits after the nines, which are all that tells 0.99999 from 0.9999."""
    decimals = 1 - math.floor(math.log10(1 - cosine)) if -math.inf < cosine < 1 else 0
    return f"{round(cosine, min(max(decimals, 3), MOST_DECIMALS)):.{MOST_DECIMALS}g}"


def figure_text(name: str, value: float | str) -> str:
    """A limit is given as it was typed."""
    if name == COSINE:
        return cosine_text(float(value))
    digits = 15 if name in ("min_cosine", "min_snr") else 3
    return f"{float(value):.{digits}g}{' dB' if name in (SNR, 'min_snr') else ''}"


def unmet_text(output: dict[str, Any]) -> str:
    """Each criterion that an output fails, with its figure and its limit. It holds nothing that a user wrote."""
    figures, parts = output["figures"], []
    for name in output.get("unmet") or [ELEMENTS]:
        if name != ELEMENTS:
            parts.append(_below(name, figures[name], output["min_cosine" if name == COSINE else "min_snr"]))
        elif not output.get("elementwise", True):
            parts.append(MISPLACED)
        else:
            is_exact = output["dtype"].startswith(("int", "uint", "bool", "string"))
            how = "differ" if is_exact else f"are beyond rtol {output['rtol']:.3g} and atol {output['atol']:.3g}"
            parts.append(f"{figures['mismatched']:,} of {figures['total']:,} elements {how}")
    return ", ".join(parts)


def _below(name: str, value: float | str | None, limit: float) -> str:
    least = figure_text("min_cosine" if name == COSINE else "min_snr", limit)
    if value is None:
        return f"cosine is undefined and must be at least {least}"
    text = figure_text(name, value)
    if float(text.split()[0]) >= limit:  # rounded up to it
        rounded = (f"{float(value):.{digits}g}" for digits in range(4, 18))
        text = next(each for each in rounded if float(each) < limit) + (" dB" if name == SNR else "")
    return f"{FIGURE_NAMES[name]} {text} is below {least}"


def figures_line(values: dict[str, Any]) -> str:
    """Where rtol and atol decide nothing, the elements beyond them are not called mismatches."""
    idle = () if values.get("elementwise", True) else ("mismatch_percent", "rtol", "atol")
    given = [name for name in FIGURE_NAMES if values.get(name) is not None and name not in idle]
    parts = [f"{FIGURE_NAMES[name]} {figure_text(name, values[name])}" for name in given]
    if values.get("mismatched") is not None and values.get("total") is not None and not idle:
        parts.insert(0, f"{values['mismatched']:,} of {values['total']:,} mismatched")
    if values.get("masked"):
        parts.append(f"{values['masked']:,} masked")
    if values.get("nan_count") or values.get("inf_count"):
        parts.append(f"{values.get('nan_count') or 0:,} NaN, {values.get('inf_count') or 0:,} infinite")
    return ", ".join(parts)


def output_line(output: dict[str, Any]) -> str:
    if output.get("figures"):
        detail = figures_line({**output, **output["figures"]})
    elif output["outcome"] == "shape":
        detail = f"{output.get('actual_shape')} against {output.get('expected_shape')}"
    else:
        detail = "not measured"
    if output.get("unmet"):
        detail = f"{unmet_text(output)}; {detail}"
    if output.get("expected_dtype"):
        detail = f"{output['dtype']} against {output['expected_dtype']}, {detail}"
    return f"{output['name']}: {output['outcome']}: {detail}"
