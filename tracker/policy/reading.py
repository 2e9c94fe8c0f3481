"""What one run means for its case: the bug, some other failure, a positive pass, or nothing."""

import re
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
        *("CommandNotFound", "LoaderError", "CompileError"),
    )
)
NUMERICAL = frozenset({Outcome.MISMATCH.value, Outcome.SHAPE.value})
# The code under test is at fault, whatever the machine or the test's age.
GRAVE = NUMERICAL | {Outcome.CRASH.value}
# How a test says that it ran and disagrees. ctest says it with 8.
VERDICTS = GRAVE | {"error:AssertionError", "error:exit 1", "error:exit 8"}

# The reasons of runs that ended before any test did.
NO_SUCH_TEST = re.compile(r"ERROR: (file or directory )?not found")
NO_MODEL = re.compile(
    r"^The model did not load|Load model from .* failed|Failed to load model|Error parsing message|parse_onnx\w*:"
    r"|\b(INVALID_PROTOBUF|INVALID_GRAPH|NO_SUCHFILE)\b|Unsupported model IR version|is under development and support"
)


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
    if Outcome.MISMATCH in failure and "error:AssertionError" in bug:
        return True  # the same assertion, but measured
    # A report that names no exception fits any that is not a matter of set-up.
    return Outcome.ERROR in bug and any(way.startswith("error:") and way not in SETUP_ERRORS for way in failure)


def why_never_the_bug(reason: str) -> str:
    """Such a failure ends when the test or the model's format arrives, which would then be called the fix."""
    if NO_SUCH_TEST.search(reason):
        return "the test was not found"
    return "the model did not load" if NO_MODEL.search(reason) else ""


def may_be_the_bug(failure: Set[str], reason: str) -> bool:
    """Whether to suggest that a person accept it."""
    return bool(failure - SETUP_ERRORS) and not why_never_the_bug(reason)


def seen(outcome: str, failure: Set[str], bug: Set[str]) -> Seen:
    if failure:
        return Seen.BUG if is_the_bug(failure, bug) else Seen.OTHER_FAILURE
    if outcome == Outcome.PASS:
        return Seen.PASS
    return Seen.INCONCLUSIVE if outcome == Outcome.INCONCLUSIVE else Seen.NOT_RUN
