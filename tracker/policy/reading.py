"""What one run means for its case: the bug, some other failure, a positive pass, or nothing."""

from collections.abc import Iterable, Set
from typing import NamedTuple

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
NUMERICAL = frozenset({Outcome.MISMATCH.value, Outcome.SHAPE.value})
# The code under test is at fault, whatever the machine or the test's age.
GRAVE = NUMERICAL | {Outcome.CRASH.value}
# How a test says that it ran and disagrees.
VERDICTS = GRAVE | {"error:AssertionError", "error:exit 1"}


class Witnessed(NamedTuple):
    failure: frozenset[str]
    on_known_bad: bool = False
    by_probe: bool = False  # on an old revision that nobody pointed at


def signatures(
    outcome: str, error_type: str = "", mismatched: int | None = None, exit_status: int | None = None
) -> frozenset[str]:
    """The ways in which a run failed. With one output misshapen and another wrong, there are two."""
    if outcome not in FAILURES:
        return frozenset()
    if outcome == Outcome.ERROR and error_type:
        return frozenset({f"error:{error_type.rpartition('.')[2]}"})
    if outcome == Outcome.ERROR and exit_status is not None:
        return frozenset({f"error:exit {exit_status}"})
    if outcome == Outcome.SHAPE and mismatched:
        return NUMERICAL
    return frozenset({str(outcome)})


def presumed_bug(failures: Iterable[Witnessed]) -> frozenset[str]:
    """Stands in for the report, for a case that has none.

    Old revisions fail in many ways that are no bug, as when the test or its API was yet to be written.
    """
    real = [seen for seen in failures if seen.failure - SETUP_ERRORS and (not seen.by_probe or seen.failure & VERDICTS)]

    def doubt(seen: Witnessed) -> tuple[bool, ...]:
        return not seen.on_known_bad, seen.by_probe, not seen.failure & NUMERICAL, not seen.failure & VERDICTS

    return min(real, key=doubt).failure if real else frozenset()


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
