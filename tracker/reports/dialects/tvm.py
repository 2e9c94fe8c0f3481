"""TVM's failed checks. Its numerical comparisons are numpy's."""

from tracker.reports.ledger import Ledger
from tracker.reports.rules import Hit, rule
from tracker.reports.sections import Sign


@rule("Check failed: ", after=r"(?=[\w(!])")
def check_failed(hit: Hit, ledger: Ledger) -> None:
    section = ledger.section
    if section.evidence == Sign.ERROR and "Traceback (most recent call last)" in section.message:
        # The exception's first line only introduces the C++ stack.
        section.message = hit.sentence
    ledger.found(Sign.ERROR)
