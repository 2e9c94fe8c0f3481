"""The outcome of a script or command. Its exit status alone never makes a pass: the output is read too."""

import re
from dataclasses import asdict
from typing import Any

from tracker.policy.rigour import Rigour
from tracker.reports import Failure, Reading, read_output
from tracker.text import to_json
from workers.protocol import Figures, Outcome, Result

NUMERICAL = (Outcome.MISMATCH, Outcome.SHAPE)
MOST_NAMES = 200
COMPILE_ERROR = re.compile(r"^\S+:\d+:\d+: (fatal )?error: .*|undefined reference to .*", re.MULTILINE)
CANNOT_EXECUTE = (126, 127)  # the shell's exit statuses


def settle(result: Result, expects: bool) -> tuple[Result, dict[str, Any]]:
    """The result as the output corrects it, and how much the run checked."""
    reading = read_output(result.log)
    outputs = sorted(result.outputs, key=lambda output: output.place)  # xdist runs tests in any order
    rigour = Rigour(
        assertions=result.assertions,
        tests_run=None if "SUBFAIL" in result.log else reading.tests_run,  # pytest counts subtests that fail
        tests_skipped=reading.tests_skipped,
        tolerances=[(output.rtol or 0.0, output.atol or 0.0) for output in outputs],
        places=[output.place for output in outputs if output.place],
        types=[output.dtype for output in outputs],
        sizes=[output.figures.total if output.figures else None for output in outputs],
        failed=_listed([failure.test for failure in reading.failures if failure.test], result.log),
        passed=_listed(reading.passed, result.log),
    )
    return result.model_copy(update=_corrections(result, reading, expects)), to_json(asdict(rigour))


def _listed(tests: list[str], log: str) -> list[str]:
    """None where the names would mislead: ctest shows the tests within a program only when they fail."""
    return [] if len(tests) > MOST_NAMES or "tests failed out of" in log else sorted(tests)


def _corrections(result: Result, reading: Reading, expects: bool) -> dict[str, Any]:
    if result.outcome in NUMERICAL and not result.error_type and reading.failures:
        return {"error_type": reading.failures[0].error_type}
    if result.outcome not in (Outcome.PASS, Outcome.ERROR):
        return {}
    # A command that compiles its test exits as a failing test does, if the test does not fit this code.
    if result.changed_tests and result.outcome == Outcome.ERROR and (line := COMPILE_ERROR.search(result.log)):
        return {"error_type": "CompileError", "reason": line[0]}
    if reading.failures:
        return _from_failure(result, min(reading.failures, key=lambda failure: failure.kind not in NUMERICAL))
    if result.exit_status in CANNOT_EXECUTE:
        return {"error_type": result.error_type or "CommandNotFound"}
    # Some frameworks exit non-zero when they find no tests.
    if reading.nothing_ran and not result.error_type:
        return {"outcome": Outcome.SKIPPED, "reason": reading.nothing_ran}
    if result.outcome == Outcome.ERROR:
        return {}
    if expects and not result.expect_found:
        return {"outcome": Outcome.SKIPPED, "reason": "The output lacks the expected pattern."}
    return {"figures": result.figures or (_figures(reading.figures) if reading.figures else None)}


def _from_failure(result: Result, failure: Failure) -> dict[str, Any]:
    numerical = failure.kind in NUMERICAL
    missing = "CommandNotFound" if failure.message == "ctest: Not Run" else ""
    return {
        "outcome": Outcome(failure.kind),
        "reason": failure.message or result.reason,
        "error_type": result.error_type or failure.error_type or missing,
        "figures": _figures(failure) if numerical else result.figures,
    }


def _figures(printed: object) -> Figures:
    return Figures(**{name: getattr(printed, name, None) for name in Figures.model_fields})
