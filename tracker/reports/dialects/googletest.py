"""The messages of googletest's and googlemock's assertions."""

from tracker.reports.ledger import Ledger
from tracker.reports.rules import ABS, ATOL, NUMBER, Hit, rule
from tracker.reports.sections import Sign

EVALUATES = rf".{{1,300}}? evaluates to {NUMBER}"


@rule(
    "The difference between ",
    after=rf".{{1,500}}? is {ABS}, "
    rf"(?:which exceeds (?:(?>{EVALUATES},)(?>{EVALUATES}, and).{{1,300}}? evaluates to {ATOL})?|where)",
)
def not_near(hit: Hit, ledger: Ledger) -> None:
    ledger.mismatch(hit.figures, message=hit.text.partition(", where")[0])


@rule("Expected equality of these values:", "To be equal to: ")
@rule(
    "Expected: ",
    after=r"(?:is approximately |contains \d{1,18} values, where each value)",
    alarms=("is approximately", "where each value"),
)
def not_equal(_: Hit, ledger: Ledger) -> None:
    ledger.found(Sign.MISMATCH)


@rule("C++ exception with description ")
def exception(_: Hit, ledger: Ledger) -> None:
    ledger.found(Sign.ERROR)


@rule(": Failure ", before=r"(?:\.\w{1,3}:\d+|unknown file)", alarms=(": Failure",))
def failure(hit: Hit, ledger: Ledger) -> None:
    ledger.found(Sign.ERROR, hit.line_after)
