"""A stored run as the comparisons that it made, and whether it would pass at another tolerance."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from tracker.policy.margins import IN_FLOAT64, IN_OWN_TYPE, Measure
from tracker.policy.tolerance import Tolerance
from workers.harness.criteria import Limits, limits_of
from workers.harness.summary import NON_FINITE, ROUNDING
from workers.protocol import Figures, Outcome

Json = Mapping[str, Any]

# By the first words of their names. The rest of a test's assertions take the case's tolerance in place of their own.
KEEP_THEIR_OWN = ("assert_array_equal ", "isclose ", "max difference ")
EQUALITIES = ("equality ", "equal ", "array_equal ", "array_equiv ")
DECORATION = re.compile(r"^test_data_set_\d+/|(\[\d+\])+$")  # of an output's name
UNMEASURED = Measure("", passed=False)
STOPPED = Measure("", passed=False, follows=False)
KEPT = 100  # a runner keeps this many comparisons of a run, the worst


@dataclass(frozen=True, eq=False)
class Measured:
    """What a run found. Runs that found the same share one, so that its arithmetic is done once."""

    passed: bool | None  # None only from `held_as`
    tolerance: Tolerance
    measures: Sequence[Measure]
    made: int = 0  # comparisons, of which only the worst may have been kept
    is_rounding: bool = False  # it failed, and rounding explains all that failed
    is_whole: bool = True  # the measures speak for all that the run checked, or would have had it gone on
    may_have_stopped: bool = False  # it is a test that failed, perhaps before its last assertion

    def passes(self, tolerance: Tolerance) -> bool | None:
        """Whether it would pass at that tolerance. None if its figures do not tell."""
        if tolerance == self.tolerance:
            return self.passed
        if tolerance.rtol is None or tolerance.atol is None or not self.is_masked_as(tolerance):
            return False if STOPPED in self.measures else None
        by_name = "outputs" in (tolerance.criteria or {})
        verdicts = {
            None if by_name and each.follows and not each.place else each.passes(limits_for(each, tolerance))
            for each in self.measures
        }
        return self._joined(verdicts)

    def held_as(self, newer: "Measured") -> "Measured":
        """With the outcome that it would have had if its assertions had the tolerances of a newer test's."""
        verdicts: set[bool | None] = set()
        for each in self.measures:
            twin = newer.by_place.get(each.place) if each.place else None
            if each is STOPPED or (twin and twin.limits == each.limits):
                verdicts.add(each.passed)
            else:
                verdicts.add(each.passes(twin.limits) if twin and twin.limits and each.follows else None)
        return replace(self, passed=self._joined(verdicts))

    def _joined(self, verdicts: set[bool | None]) -> bool | None:
        return False if False in verdicts else True if verdicts == {True} and self.is_whole else None

    def is_masked_as(self, tolerance: Tolerance) -> bool:
        """If not, its figures are of other elements."""
        return (tolerance.criteria or {}).get("mask") == (self.tolerance.criteria or {}).get("mask")

    @property
    def fails_at_any(self) -> bool:
        return any(each.follows is False and not each.passed for each in self.measures)

    @cached_property
    def by_place(self) -> dict[str, Measure]:
        return {each.place: each for each in self.measures}

    @cached_property
    def max_abs(self) -> float | None:
        return max((each.max_abs for each in self.measures if each.max_abs is not None), default=None)


def limits_for(measure: Measure, tolerance: Tolerance) -> Limits:
    rtol, atol = tolerance.rtol or 0.0, tolerance.atol or 0.0
    return limits_of(measure.output, rtol, atol, tolerance.criteria) if tolerance.criteria else Limits(rtol, atol)


def measured(run: Json, outputs: Sequence[Json], *, is_model: bool) -> Measured:
    """`run` has the fields of a Run. If it was pruned, `outputs` are those of a run that it repeats."""
    tolerance, passed = Tolerance(run["rtol"], run["atol"], run["criteria"]), run["outcome"] == Outcome.PASS
    checks = run["checks"] or {}
    if run["pruned"] and len(outputs) == 1:
        outputs = [{**outputs[0], **_as_output(run, outputs[0])}]
    measures = [_of_output(each, tolerance) if is_model else _of_assertion(each, tolerance) for each in outputs]
    is_whole = len(outputs) < KEPT
    if not is_whole and (rest := _not_kept(measures, tolerance, checks)):
        measures, is_whole = [*measures, rest], True
    failed = sum(not each.passed for each in measures)
    if run["pruned"] and len(outputs) > 1:
        measures = _of_pruned(run, measures, outputs)
    if not passed and _has_stopped(run, failed, is_model=is_model):
        measures.append(STOPPED)
    elif not passed and max(len(checks.get("failed", ())), 1) > failed:  # by a check that nothing measures
        measures.append(UNMEASURED)
    is_rounding = run["outcome"] == Outcome.MISMATCH and run["diagnosis"] == ROUNDING and UNMEASURED not in measures
    made = max(len(outputs), checks.get("assertions") or 0)
    has_raised = not (passed or is_model) and run["exit_status"] != 0
    return Measured(passed, tolerance, measures, made, is_rounding, is_whole, has_raised)


def _has_stopped(run: Json, failed: int, *, is_model: bool) -> bool:
    """Whether it failed in a way that has nothing to do with a tolerance."""
    if run["outcome"] == Outcome.ERROR:
        return is_model or not re.fullmatch(r"|(.*\.)?(AssertionError|Failed|SystemExit)", run["error_type"])
    return run["outcome"] in (Outcome.CRASH, Outcome.TIMEOUT) or (run["outcome"] == Outcome.SHAPE and not failed)


def _of_output(output: Json, tolerance: Tolerance) -> Measure:
    name, dtype = output["name"], output.get("dtype", "")
    own = (tolerance.criteria or {}).get("outputs", {})
    measure = _of_figures(output, name, IN_FLOAT64)
    if output.get("outcome") == Outcome.SHAPE or (dtype and "float" not in dtype and "complex" not in dtype):
        return replace(measure, follows=False)
    return replace(measure, output=name if name in own else DECORATION.sub("", name))


def _of_assertion(output: Json, tolerance: Tolerance) -> Measure:
    name, place = output["name"], output.get("place", "")
    measure = _of_figures(output, place or name, IN_OWN_TYPE)
    is_comparison, is_pinned = place.startswith("comparison "), None not in tolerance[:2]
    if output.get("outcome") == Outcome.SHAPE:  # `allclose` would broadcast
        return Measure(measure.place, passed=False, follows=not name.startswith("assert_"))
    if output.get("dtype") in ("bool", "string") or (not is_comparison and name.startswith(KEEP_THEIR_OWN)):
        return replace(measure, follows=False)
    if is_pinned and measure.limits and measure.limits[:2] != tolerance[:2] and not name.startswith("printed "):
        return replace(measure, follows=False)
    if is_comparison and name.startswith("bound ") and measure.total == 1 and not measure.typical_size:
        # It may be on a difference that another comparison has measured, and is then dropped under a pinned tolerance.
        return replace(measure, is_witness=False, rms=None, total=None)
    # An equality is exact if it is asserted. Under pytest, torch's `allclose` keeps its own, and numpy's does not.
    is_unsure = (name.startswith(EQUALITIES) and not is_pinned) or (name.startswith("allclose ") and "::" in place)
    return replace(measure, follows=None) if is_unsure and measure.follows else measure


def _of_figures(output: Json, place: str, slack: float) -> Measure:
    passed, figures = output.get("outcome") == Outcome.PASS, Figures.model_validate(output.get("figures") or {})
    limits = None
    if output.get("rtol") is not None and output.get("atol") is not None:
        criteria = output.get("min_cosine"), output.get("min_snr"), output.get("elementwise", True)
        limits = Limits(float(output["rtol"]), float(output["atol"]), *criteria)
    if (output.get("diagnosis") or {}).get("label") == NON_FINITE:
        return Measure(place, passed, limits, follows=passed)  # `allclose` may have been let off for its NaNs
    if figures.mismatched and figures.snr_db is None and figures.tolerance_used == math.inf:
        # A NaN is misplaced. Or else, from a runner that gave no SNR, an error lies where nothing was allowed.
        return Measure(place, passed, limits, follows=not (limits and limits.atol))
    if figures.max_abs_diff is not None and figures.tolerance_used is None:  # a difference that the script let off
        limits = None
    return Measure(
        place,
        passed,
        limits,
        slack=slack,
        used=figures.tolerance_used if limits and limits.elementwise else None,
        is_witness=limits is not None and limits.is_plain,  # or else the share may be that of a cosine
        max_abs=figures.max_abs_diff if math.isfinite(figures.max_abs_diff or 0) else None,
        max_rel=figures.max_rel_diff,
        rms=figures.rms_error,
        total=figures.total,
        cosine=figures.cosine,
        snr=figures.snr_db,
    )


def _not_kept(kept: Sequence[Measure], tolerance: Tolerance, checks: Json) -> Measure | None:
    """One that stands for the rest. None if their limits are not known."""
    shares = [each.used for each in kept if each.passed and each.used is not None]
    if not shares or tolerance.criteria or None in tolerance[:2] or checks.get("comparisons"):
        return None
    limits = limits_for(UNMEASURED, tolerance)
    return Measure("", True, limits, slack=max(each.slack for each in kept), used=min(shares), is_witness=False)


def _as_output(run: Json, like: Json) -> Json:
    """A run keeps the figures of its worst comparison."""
    figures = {name: run[name] for name in Figures.model_fields}
    own = {"figures": figures, "diagnosis": {"label": run["diagnosis"]}}
    return own | {"atol": None} if like.get("scaled") else own


def _of_pruned(run: Json, like: Sequence[Measure], outputs: Sequence[Json]) -> list[Measure]:
    """All that is known of each comparison is that it used no more of its limits than the worst."""
    if any(each.get("scaled") for each in outputs):
        return [UNMEASURED]
    bounded = [
        replace(
            Measure(each.place, True, each.limits, each.output, each.follows, each.slack),
            used=None if each.used is None else run["tolerance_used"],
            is_witness=False,
        )
        for each in like
    ]
    if run["outcome"] == Outcome.PASS:
        return bounded
    # Nothing says which one failed, so they must all be alike.
    if run["criteria"] or not all(
        each.follows and each.used is not None and each.limits == like[0].limits for each in like
    ):
        return [UNMEASURED]
    worst = {**outputs[0], **_as_output(run, outputs[0]), "outcome": Outcome.MISMATCH}
    return [*bounded, _of_figures(worst, "", like[0].slack)]
