"""JUnit XML from pytest, nose, googletest and ctest. It is read as text, so a cut or pasted file gives what is left."""

import re

from tracker.reports.ledger import Ledger
from tracker.reports.names import Name
from tracker.reports.rules import Hit, rule
from tracker.reports.sections import Section, Sign

FRAME = "JUnit XML"
# Entities are already expanded, so a value ends only at a quote that another attribute or the tag's end follows.
VALUE = r"""["'](.{0,1000}?)["'](?= [\w:-]{1,40}=["']| ?/?>)"""
ATTRIBUTE = re.compile(rf"([\w:-]{{1,40}})={VALUE}")
SIGNS = {"Timeout": Sign.TIMEOUT, "SEGFAULT": Sign.CRASH, "ILLEGAL": Sign.CRASH, "Subprocess aborted": Sign.ABORT}


def _name(attributes: dict[str, str]) -> Name:
    test, place = attributes.get("name", ""), attributes.get("classname", "")
    if place in ("", test):
        return Name.dotted(test)
    if "status" in attributes:
        return Name.dotted(f"{place}.{test}")
    module, _, group = place.rpartition(".")
    return Name(test, group, module) if group[:1].isupper() else Name(test, file=place)


def _test(ledger: Ledger) -> Section | None:
    return ledger.outer if ledger.outer and ledger.outer.frame == FRAME else None


@rule("<testcase ", after=rf"(?:[\w:-]{{1,40}}=(?>{VALUE}) ?){{1,20}}+(?P<empty>/)?>", alarms=())
def opened(hit: Hit, ledger: Ledger) -> None:
    attributes = dict(ATTRIBUTE.findall(hit.text))
    test = ledger.enter(_name(attributes), FRAME)
    if attributes.get("status") in ("notrun", "disabled") or attributes.get("result") in ("skipped", "suppressed"):
        test.excused = True
    elif attributes.get("status") == "fail":
        ledger.condemn(test)
    if hit["empty"]:
        closed(hit, ledger)


@rule(
    "<failure",
    "<error",
    after=r"(?=[ />])(?: message=\"(?=(?P<message>[^\"]{0,200})))?",
    when=lambda _, ledger: _test(ledger),
)
def failed(hit: Hit, ledger: Ledger) -> None:
    if test := _test(ledger):
        test.excused = False
        test.message = test.message or hit["message"]
        ledger.condemn(test, SIGNS.get(hit["message"], Sign.ERROR))


@rule("<skipped", after=r"(?=[ />])", alarms=())
def skipped(_: Hit, ledger: Ledger) -> None:
    if (test := _test(ledger)) and not test.verdict:
        test.excused = True


@rule("</testcase>", alarms=())
def closed(_: Hit, ledger: Ledger) -> None:
    test = _test(ledger)
    ledger.leave()
    if not test or not test.name:
        return
    outcome = "failed" if test.verdict else "skipped" if test.excused else "passed"
    ledger.counts[FRAME][outcome] += 1
    if outcome != "failed":
        ledger.excuse(test, outcome)
        ledger.finish(test.name, outcome)
