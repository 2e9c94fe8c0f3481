"""A check as JUnit XML, in which only a case that the merge breaks is a failure."""

import re
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from tracker.base.errors import UserError
from tracker.cli.checks.order import Result
from tracker.cli.checks.summary import failure_of, text_of
from tracker.cli.console import plain
from tracker.investigations.check_answers import CheckedCase
from workers.protocol import Outcome

TALLIES = {"failures": "failure", "errors": "error", "skipped": "skipped"}


class JUnitFile:
    """With no path, it writes nothing."""

    def __init__(self, path: Path | None, project: str) -> None:
        self._path, self._project = path, _fit(project)

    def write(self, result: Result) -> None:
        if failure := failure_of(result.check):
            self.write_error(failure)
        elif self._path:
            # Some readers take a file with no test for a fault, so a check of no case stands for itself.
            self._store([self._test_of(case) for case in result.cases] or [self._whole()])

    def write_error(self, message: str) -> None:
        SubElement(test := self._whole(), "error", message=_fit(message)).text = _fit(message)
        self._store([test])

    def _whole(self) -> Element:
        return Element("testcase", classname=self._project, name="allclose check", time="0")

    def _test_of(self, case: CheckedCase) -> Element:
        group = _fit(f"{self._project}.{case.environment}.issue-{case.issue}")
        test = Element("testcase", classname=group, name=_fit(case.name), time="0")
        message = _fit(f"{case.change}: {case.note or text_of(case.after)}")
        facts = [case.change, f"before: {text_of(case.before)}", f"after: {text_of(case.after)}", case.note]
        details = "\n".join(map(_fit, filter(None, facts)))
        if case.change == "broke":
            SubElement(test, "failure", message=_fit(text_of(case.after)), type="broke").text = details
            return test
        # As pytest has it for an expected failure: not the change's fault, and yet no pass.
        passes = case.after and case.after.outcome == Outcome.PASS
        if not (passes and case.change in ("fixed", "same") and not case.note):
            SubElement(test, "skipped", message=message)
        SubElement(test, "system-out").text = details
        return test

    def _store(self, tests: list[Element]) -> None:
        if self._path is None:
            return
        tallies = {name: str(sum(test.find(tag) is not None for test in tests)) for name, tag in TALLIES.items()}
        root = Element("testsuites")
        SubElement(root, "testsuite", tallies, name=self._project, tests=str(len(tests)), time="0").extend(tests)
        indent(root)
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.write_bytes(tostring(root, "utf-8", xml_declaration=True) + b"\n")
        except OSError as error:
            raise UserError(f"Cannot write {self._path}: {error.strerror}.") from error


def _fit(text: str) -> str:
    """XML has no way to write a control character, or these two."""
    return re.sub("[\ufffe\uffff]", "\ufffd", plain(text))
