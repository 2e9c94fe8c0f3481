"""Whether a pass checked as much as the failure before it."""

from collections.abc import Sequence
from dataclasses import dataclass

Tolerance = tuple[float, float]  # rtol, atol

SCALED_MARGIN = 3.0


@dataclass(frozen=True, slots=True)
class Rigour:
    """How much a script or command checked. None means that it could not be counted."""

    assertions: int | None = None
    tests_run: int | None = None
    tests_skipped: int = 0
    tolerances: Sequence[Tolerance] = ()  # of each assertion, in order
    failed: Sequence[str] = ()  # the tests that its output names
    passed: Sequence[str] = ()


def weakness(passing: Rigour, failing: Rigour) -> str:
    """Why a pass is worth less than the failure before it, or nothing if it checked as much."""
    if (passing.assertions or 0) < (failing.assertions or 0):
        return f"it made {passing.assertions or 0} closeness assertions, and {failing.assertions} when it failed"
    pairs = zip(passing.tolerances, failing.tolerances, strict=False)
    if any(_is_looser(now[0], then[0]) or _is_looser(now[1], then[1]) for now, then in pairs):
        return "an assertion has a looser tolerance than when it failed"
    if (passing.tests_run or 0) < (failing.tests_run or 0):
        return f"it ran {passing.tests_run or 0} tests, and {failing.tests_run} when it failed"
    if passing.passed and failing.failed:
        missing = (name for name in failing.failed if not any(_same_test(name, other) for other in passing.passed))
        return next((f"{name}, which failed, is not among the tests that passed" for name in missing), "")
    if passing.tests_skipped > failing.tests_skipped:
        return f"it skipped {passing.tests_skipped} tests, and {failing.tests_skipped} when it failed"
    return ""


def passes_at(first: Tolerance, now: Tolerance, tolerance_used: float | None, max_abs_diff: float | None) -> bool:
    """Whether a pass at today's tolerance is sure to be one at the first tolerance too."""
    if now[0] <= first[0] and now[1] <= first[1]:
        return True
    if max_abs_diff is not None and max_abs_diff <= first[1]:
        return True
    if tolerance_used is None:
        return False
    return tolerance_used * now[0] <= first[0] and tolerance_used * now[1] <= first[1]


def _is_looser(now: float, then: float) -> bool:
    # A bound that nobody would type is scaled to the data, and so moves with the seed.
    is_scaled = all(float(f"{bound:.4g}") != bound for bound in (now, then))
    return now > then * (SCALED_MARGIN if is_scaled else 1)


def _same_test(failed: str, passed: str) -> bool:
    """A name is qualified only where two tests share it, and a subtest's has its parameters after a space."""
    return (
        failed == passed
        or failed.startswith(f"{passed} ")
        or failed.endswith(f"::{passed}")
        or passed.endswith(f"::{failed}")
    )
