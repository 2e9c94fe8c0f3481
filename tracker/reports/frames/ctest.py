"""ctest. A test's output stands before its result line with -V, and after it with --output-on-failure."""

from tracker.reports.ledger import CTEST_VERBOSE, Ledger
from tracker.reports.names import Name
from tracker.reports.rules import COUNT, Hit, rule
from tracker.reports.sections import Role, Sign

FRAME = "ctest"
RESULT = (
    r"(?P<result>Passed|Failed|Timeout|Skipped|Not Run \(Disabled\)|Not Run|Exception|Subprocess aborted|Child aborted)"
)
SIGNS = {
    "Failed": Sign.ERROR,
    "Not Run": Sign.ERROR,
    "BAD_COMMAND": Sign.ERROR,
    "Timeout": Sign.TIMEOUT,
    "Subprocess aborted": Sign.ABORT,
    "Child aborted": Sign.ABORT,
    "OTHER_FAULT": Sign.ABORT,
    "Exception": Sign.ABORT,
    "Subprocess killed": Sign.CRASH,
    "Child killed": Sign.CRASH,
    "SEGFAULT": Sign.CRASH,
    "ILLEGAL": Sign.CRASH,
    "NUMERICAL": Sign.CRASH,
    "Bus error": Sign.CRASH,
}


@rule("Start ", after=r"\d{1,6}: (?P<test>\S{1,500})", alarms=())
def started(hit: Hit, ledger: Ledger) -> None:
    ledger.enter(Name.dotted(hit["test"]), FRAME)


@rule("Test command: ", alarms=())
def command(hit: Hit, ledger: Ledger) -> None:
    ledger.flags.add(CTEST_VERBOSE)
    ledger.section.command = hit.line_after


@rule(
    "Test #",
    after=rf"\d{{1,6}}: (?P<test>[^\s#][^#]{{0,500}}?) ?\.{{2}}[. ]{{0,900}}+[A-Za-z ]{{0,20}}?\**{RESULT}"
    r"(?P<fault>: (?:SegFault|Illegal|Numerical))?",
    alarms=("***Failed", "***Timeout", "***Exception", "***Not Run"),
)
def ended(hit: Hit, ledger: Ledger) -> None:
    name, result = Name.dotted(hit["test"]), hit["result"]
    test = ledger.outer
    if test is None and result in SIGNS and ledger.section.role is Role.LOOSE and FRAME not in ledger.flags:
        # The log was cut after the test's start, so all that came before is its output.
        test = ledger.outer = ledger.section
        test.role, test.name = Role.RUNNING, name
        test.holds_failures = any(section.verdict for section in ledger.failing[-1:])
    elif test is None or test.name != name:
        test = ledger.enter(name, FRAME)
    ledger.flags.add(FRAME)
    if result in SIGNS:
        test.message = test.message or f"ctest: {result}{hit['fault']}"
        ledger.condemn(test, Sign.CRASH if hit["fault"] else SIGNS[result])
        ledger.leave()
        ledger.outer = ledger.section = test
    else:
        outcome = "passed" if result == "Passed" else "skipped"
        ledger.excuse(test, outcome)
        ledger.leave()
        ledger.finish(name, outcome)


@rule("% tests passed", after=rf"(?:, (?P<failed>{COUNT}) tests? failed)? out of (?P<ran>{COUNT})", alarms=())
def totals(hit: Hit, ledger: Ledger) -> None:
    failed = int(hit["failed"] or 0)
    ledger.leave()
    ledger.count(FRAME, passed=int(hit["ran"]) - failed, failed=failed)


def _listed_name(hit: Hit, _: Ledger | None = None) -> str:
    number, _dash, name = hit.behind(600).rpartition(" - ")
    return name if number.rpartition(" ")[2].isdigit() else ""


@rule(*(f" ({result})" for result in (*SIGNS, "Skipped", "Disabled")), when=_listed_name)
def listed(hit: Hit, ledger: Ledger) -> None:
    name, result = Name.dotted(_listed_name(hit)), hit.cue.strip(" ()")
    ledger.leave()
    if result in SIGNS:
        ledger.failed(name, Role.SUMMARY, FRAME, SIGNS[result])
        ledger.section.message = f"ctest: {result}"
        ledger.end()
        return
    ledger.finish(name, "skipped")
    ledger.count(FRAME, skipped=1)
    if result == "Skipped":
        # ctest counts a skipped test among those that passed, and leaves a disabled one out.
        ledger.counts[FRAME]["passed"] = max(ledger.counts[FRAME]["passed"] - 1, 0)


@rule("No tests were found!!!", "No test configuration file found!", alarms=())
def no_tests(_: Hit, ledger: Ledger) -> None:
    ledger.count(FRAME)
