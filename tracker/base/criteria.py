"""A model's criteria as people write them, on the command line or in a form, and whether they fit the model."""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from tracker.base.errors import UserError
from tracker.base.text import check_tolerance, clean
from workers.protocol import Criteria, OutputTolerance

LIMITS = {name.replace("_", "-"): name for name in OutputTolerance.model_fields}
MOST_NAMED = 12


def parse_criteria(
    rtol: float | None = None,
    atol: float | None = None,
    min_cosine: float | None = None,
    min_snr: float | None = None,
    tolerances: Iterable[str] | None = None,
    mask: str | None = None,
) -> Criteria:
    """The limits that a person names are those that decide. Only the fields that they spoke of are set."""
    outputs = None if tolerances is None else _parse_outputs(tolerances)
    return given_criteria(rtol, atol, min_cosine, min_snr, outputs, mask)


def given_criteria(
    rtol: float | None,
    atol: float | None,
    min_cosine: float | None,
    min_snr: float | None,
    outputs: dict[str, OutputTolerance] | None,
    mask: str | None,
) -> Criteria:
    """The same, for outputs' tolerances that are not text."""
    check_tolerance(rtol, atol)
    given: dict[str, Any] = {name: value for name, value in [("outputs", outputs), ("mask", mask)] if value is not None}
    elementwise = (rtol, atol) != (None, None)
    if elementwise or (min_cosine, min_snr) != (None, None):
        given |= {"min_cosine": min_cosine, "min_snr": min_snr, "elementwise": elementwise}
    elif any((own.min_cosine, own.min_snr) != (None, None) for own in (outputs or {}).values()):
        given["elementwise"] = False  # for those outputs: any that has no other limit keeps rtol and atol
    criteria = Criteria(**given)
    _check_limits(criteria)
    for name, limits in criteria.outputs.items():
        if limits == OutputTolerance():
            raise UserError(f"The tolerance for the output {name} has no limit in it.")
        check_tolerance(limits.rtol, limits.atol)
        _check_limits(limits)
    return criteria


def _check_limits(limits: Criteria | OutputTolerance) -> None:
    if limits.min_cosine is not None and not -1 <= limits.min_cosine <= 1:
        raise UserError("A cosine similarity lies between -1 and 1, such as 0.999.")
    if limits.min_snr is not None and not math.isfinite(limits.min_snr):
        raise UserError("A signal-to-noise ratio is a finite number of decibels, such as 40.")


def _parse_outputs(tolerances: Iterable[str]) -> dict[str, OutputTolerance]:
    outputs: dict[str, dict[str, float]] = {}
    for text in filter(str.strip, tolerances):
        output, _, limits = text.rpartition("=")
        try:
            pairs = [limit.split(":") for limit in limits.split(",")]
            values = {LIMITS[name.strip().replace("_", "-")]: float(value) for name, value in pairs}
        except (KeyError, ValueError):
            values = {}
        if not (output.strip() and values):
            raise UserError(
                f"Cannot read the tolerance {text!r}. Write OUTPUT=LIMIT:VALUE,... with any of {', '.join(LIMITS)}."
            )
        outputs.setdefault(output.strip(), {}).update(values)
    return {output: OutputTolerance(**values) for output, values in outputs.items()}


def written_outputs(criteria: Criteria) -> list[str]:
    """The outputs' own tolerances, as `parse_criteria` takes them."""
    return [
        f"{output}="
        + ",".join(f"{flag}:{value!r}" for flag, name in LIMITS.items() if (value := getattr(limits, name)) is not None)
        for output, limits in criteria.outputs.items()
    ]


def check_names(criteria: Criteria, inputs: Sequence[str], outputs: Sequence[str]) -> None:
    """A misspelt name would leave in force a limit that its author meant to replace."""
    for name in criteria.outputs:
        if name not in outputs:
            raise UserError(f"There is a tolerance for {name!r}, but the model's outputs are: {_listed(outputs)}.")
    if criteria.mask and criteria.mask not in inputs:
        raise UserError(f"The mask is {criteria.mask!r}, but the model's inputs are: {_listed(inputs)}.")


def _listed(names: Collection[str]) -> str:
    shown = [clean(name, 100) for name in names][:MOST_NAMED]
    return ", ".join(shown) + (", ..." if len(names) > MOST_NAMED else "") or "none"
