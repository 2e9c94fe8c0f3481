"""Logs as CI makes them, and a short way to upload one."""

import io
from xml.sax.saxutils import quoteattr

from tracker.issues.uploads import ci
from tracker.issues.uploads.logs import read_log
from tracker.issues.uploads.places import find_place
from tracker.issues.uploads.receiving import receive


def mismatch(wrong=3, max_diff=0.5):
    return (
        "AssertionError: \nNot equal to tolerance rtol=1e-05, atol=0\n"
        f"Mismatched elements: {wrong} / 100 ({wrong}%)\nMax absolute difference: {max_diff}\n"
    )


def pytest_log(failed=(), passed=(), skipped=(), details=None, seconds=1):
    outcomes = {"PASSED": passed, "SKIPPED": skipped}
    lines = [f"{test} {outcome} [ 50%]" for outcome, tests in outcomes.items() for test in tests]
    lines += [f"FAILED {test} - {details or mismatch()}" for test in failed]
    return "\n".join([*lines, f"===== {len(failed)} failed, {len(passed)} passed in {seconds}s =====", ""])


def junit(classname, name, failure=""):
    inside = f'<failure message="AssertionError">{failure}</failure>' if failure else ""
    case = f"<testcase classname={quoteattr(classname)} name={quoteattr(name)}>{inside}</testcase>"
    return f'<?xml version="1.0" encoding="utf-8"?>\n<testsuite name="pytest">{case}</testsuite>\n'


UNKNOWN = f"FAILED tests/test_pool.py::test_max_pool - {mismatch()}"


def upload(project, content, revision="1.5", environment=None, name="ci.log", **tested):
    stream = io.BytesIO(content.encode() if isinstance(content, str) else content)
    return receive(read_log(stream, name), find_place(project, ci.Tested(revision, **tested), environment), "ci")
