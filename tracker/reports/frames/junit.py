"""JUnit XML from pytest, nose, googletest and ctest. Its tags frame the tests, and the text between is a log."""

from tracker.reports import limits
from tracker.reports.ledger import AT_A_TAG, Ledger
from tracker.reports.names import Name
from tracker.reports.sections import Section, Sign
from tracker.reports.tags import Tag

FRAME = "JUnit XML"
SIGNS = {"Timeout": Sign.TIMEOUT, "SEGFAULT": Sign.CRASH, "ILLEGAL": Sign.CRASH, "Subprocess aborted": Sign.ABORT}


class JUnit:
    """A test whose end tag was lost may have failed, but has never passed."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._test: Section | None = None

    def read(self, tag: Tag) -> None:
        test = self._test
        if tag.name == "testcase":
            self._open(tag.attributes)
        elif test and tag.name in ("failure", "error"):
            self._fail(test, " ".join(tag.attributes.get("message", "")[: limits.LINE_CHARS].split()))
        elif test and tag.name == "skipped":
            test.excused = not test.verdict
        elif test and tag.name == "/testcase":
            self._close(test)

    def _open(self, attributes: dict[str, str]) -> None:
        test = self._test = self._ledger.enter(_name(attributes), FRAME)
        test.is_tagged = True
        self._ledger.count(FRAME)
        if attributes.get("status") in ("notrun", "disabled") or attributes.get("result") in ("skipped", "suppressed"):
            test.excused = True
        elif attributes.get("status") == "fail":
            self._fail(test, "")

    def _fail(self, test: Section, message: str) -> None:
        self._ledger.count(FRAME, failed=not test.verdict)
        test.excused = False
        test.message = test.message or message
        self._ledger.condemn(test, SIGNS.get(message, Sign.ERROR))

    def _close(self, test: Section) -> None:
        ledger, self._test = self._ledger, None
        ledger.leave()
        if test.listed:
            ledger.turn(AT_A_TAG.page)
        if test.name and not test.verdict:
            outcome = "skipped" if test.excused else "passed"
            ledger.counts[FRAME][outcome] += 1
            ledger.excuse(test, outcome)
            if ledger.own_output or ledger.finished < limits.ROUTINE_MATCHES:
                ledger.finish(test.name, outcome)


def _name(attributes: dict[str, str]) -> Name:
    test, place = attributes.get("name", ""), attributes.get("classname", "")
    if place in ("", test):
        return Name.dotted(test)
    if "status" in attributes:
        return Name.dotted(f"{place}.{test}")
    module, _, group = place.rpartition(".")
    return Name(test, group, module) if group[:1].isupper() else Name(test, file=place)
