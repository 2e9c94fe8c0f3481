"""Polygraphy. It prints figures for every output, and only then says which of them failed."""

from tracker.reports.ledger import Ledger
from tracker.reports.rules import ABS, ATOL, REL, RTOL, Hit, rule
from tracker.reports.sections import Sign

STATS = r" \| Stats: (?:[\w-]{1,20}=[^=]{1,200}?, ){0,8}?max="


@rule("Comparing Output: ", after=r"'?(?P<output>[^' ]{1,300})", alarms=())
def comparing(hit: Hit, ledger: Ledger) -> None:
    ledger.section.unjudged = {"name": hit["output"]}


@rule("Absolute Difference", after=STATS + ABS, alarms=())
@rule("Relative Difference", after=STATS + REL, alarms=())
@rule("Minimum Required Tolerance: ", after=rf"(?:elemwise|max) error \| \[abs={ABS}\] OR \[rel={REL}\]", alarms=())
@rule("Required tolerances: ", after=rf"\[atol={ABS}\] OR (?:\[[^\]]{{1,80}}\] OR ){{0,2}}\[rtol={REL}\]", alarms=())
def differences(hit: Hit, ledger: Ledger) -> None:
    known = ledger.section.unjudged
    ledger.section.unjudged = {}
    ledger.measure(known | hit.figures)


@rule(
    "FAILED | ",
    after=rf"(?:Output: '?(?P<output>[^' ]{{1,300}})'? \| )?Difference exceeds tolerance"
    rf"(?: \((?:rel|rtol)={RTOL}, (?:abs|atol)={ATOL}\))?",
)
def output_failed(hit: Hit, ledger: Ledger) -> None:
    ledger.judge(hit.figures | ({"name": hit["output"]} if hit["output"] else {}))


@rule("PASSED | ", after=r"(?:Output: |Difference is within)", alarms=())
def output_passed(_: Hit, ledger: Ledger) -> None:
    ledger.section.unjudged = {"name": None}


@rule(
    "FAILED | ",
    after=r"(?:\w{1,30} \| )?(?:Mismatched outputs|Errors detected in output|Difference exceeds index|Value: )",
)
def outputs_failed(_: Hit, ledger: Ledger) -> None:
    ledger.found(Sign.MISMATCH)


@rule("Will not compare outputs of different shapes")
def shapes(_: Hit, ledger: Ledger) -> None:
    ledger.found(Sign.SHAPE)


@rule("FAILED | ", after=r"(?:Runtime: [\d.]{1,20}s \| )?Command: ")
def run_failed(hit: Hit, ledger: Ledger) -> None:
    ledger.found(Sign.ERROR)
    ledger.section.command = hit.line_after
    if not ledger.section.frame:
        ledger.end()
