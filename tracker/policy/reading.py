"""What one run means for its case: the bug, some other failure, a positive pass, or nothing."""

from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass

from tracker.policy.evidence import Seen
from workers.protocol import FAILURES, Outcome

# These say that the test could not get as far as the code under test.
SETUP_ERRORS = frozenset(
    f"error:{name}"
    for name in (
        *("ImportError", "ModuleNotFoundError", "SyntaxError", "IndentationError", "NameError", "AttributeError"),
        *("FileNotFoundError", "PermissionError", "OSError", "ConnectionError", "ConnectionRefusedError"),
        *("CommandNotFound", "LoaderError"),
    )
)

Tolerance = tuple[float, float]  # rtol, atol


@dataclass(frozen=True, slots=True)
class Rigour:
    """How much a script or command checked. None means that it could not be counted."""

    assertions: int | None = None
    tests_run: int | None = None
    tests_skipped: int = 0
    tolerances: Sequence[Tolerance] = ()  # of each assertion, in order


def signatures(outcome: str, error_type: str = "", mismatched: int | None = None) -> frozenset[str]:
    """The ways in which a run failed. With one output misshapen and another wrong, there are two."""
    if outcome not in FAILURES:
        return frozenset()
    if outcome == Outcome.ERROR and error_type:
        return frozenset({f"error:{error_type.rpartition('.')[2]}"})
    if outcome == Outcome.SHAPE and mismatched:
        return frozenset({Outcome.SHAPE.value, Outcome.MISMATCH.value})
    return frozenset({str(outcome)})


def first_real_failure(failures: Iterable[frozenset[str]]) -> frozenset[str]:
    """Stands in for the report, for a case that has none."""
    return next((failure for failure in failures if failure - SETUP_ERRORS), frozenset())


def is_the_bug(failure: Set[str], bug: Set[str]) -> bool:
    if not failure.isdisjoint(bug):
        return True
    # A report that names no exception fits any that is not a matter of set-up.
    return Outcome.ERROR in bug and any(way.startswith("error:") and way not in SETUP_ERRORS for way in failure)


def seen(outcome: str, failure: Set[str], bug: Set[str]) -> Seen:
    if failure:
        return Seen.BUG if is_the_bug(failure, bug) else Seen.OTHER_FAILURE
    if outcome == Outcome.PASS:
        return Seen.PASS
    return Seen.INCONCLUSIVE if outcome == Outcome.INCONCLUSIVE else Seen.NOT_RUN


def weakness(passing: Rigour, failing: Rigour) -> str:
    """Why a pass is worth less than the failure before it, or nothing if it checked as much."""
    if (passing.assertions or 0) < (failing.assertions or 0):
        return f"it made {passing.assertions or 0} closeness assertions, and {failing.assertions} when it failed"
    if (passing.tests_run or 0) < (failing.tests_run or 0):
        return f"it ran {passing.tests_run or 0} tests, and {failing.tests_run} when it failed"
    if passing.tests_skipped > failing.tests_skipped:
        return f"it skipped {passing.tests_skipped} tests, and {failing.tests_skipped} when it failed"
    pairs = zip(passing.tolerances, failing.tolerances, strict=False)
    if any(now[0] > then[0] or now[1] > then[1] for now, then in pairs):
        return "an assertion has a looser tolerance than when it failed"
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
