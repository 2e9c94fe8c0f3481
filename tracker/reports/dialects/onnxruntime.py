"""onnx_test_runner. ONNX Runtime's own tests use googletest and numpy."""

import re

from tracker.reports.ledger import Ledger
from tracker.reports.names import Name
from tracker.reports.rules import ABS, COUNT, MISMATCHED, NUMBER, TOTAL, Hit, rule
from tracker.reports.sections import Role, Sign

FRAME = "onnx_test_runner"
VALUE = rf"{NUMBER}(?: \(\w{{1,16}}\))?"
# `tol` is atol + rtol * |expected| at one element, so it is neither tolerance.
DIFFERS = rf"{VALUE}, got {VALUE}, diff: {ABS}, tol={NUMBER}(?: idx=\d{{1,18}})?\.?(?: {MISMATCHED} of {TOTAL} differ)?"
LISTED = r"[\w.-]{1,200}+(?: of opset \w{1,9}| opset ?\d{1,3})?"


@rule(":output=", after=rf"(?P<output>\S{{1,200}}?):(?:expected {DIFFERS}|(?P<shape>shape mismatch)|expected )")
def output_differs(hit: Hit, ledger: Ledger) -> None:
    if ledger.section.role is Role.LOOSE or ledger.section.frame == FRAME:
        ledger.failed(Name(hit.word_before), Role.DETAILS, FRAME)
    sign = Sign.SHAPE if hit["shape"] else Sign.MISMATCH
    ledger.mismatch(hit.figures | {"name": hit["output"]}, sign, hit.sentence.lstrip(":"))


@rule(", diff: ", before=rf"expected {VALUE}, got {VALUE}", after=DIFFERS.partition(", diff: ")[2])
def values_differ(hit: Hit, ledger: Ledger) -> None:
    ledger.mismatch(hit.figures, message=hit.line_before + hit.sentence)


@rule(
    "Total test cases: ",
    after=rf"(?P<cases>{COUNT}) Succeeded: (?P<passed>{COUNT})"
    rf"(?: Not implemented: (?P<skipped>{COUNT}))? Failed: (?P<failed>{COUNT})",
    alarms=(),
)
def totals(hit: Hit, ledger: Ledger) -> None:
    ledger.count(FRAME, passed=int(hit["passed"]), failed=int(hit["failed"]), skipped=int(hit["skipped"] or 0))
    ledger.end()


@rule(
    "Failed Test Cases:",
    after=rf" ?(?P<tests>{LISTED}(?:, {LISTED}){{0,2000}})",
    when=lambda hit, _: hit.page.text[hit.start + len(hit.cue)] != "\n",
)
def listed(hit: Hit, ledger: Ledger) -> None:
    for test in re.split(", ", hit["tests"]):
        ledger.failed(Name(test.partition(" ")[0]), Role.SUMMARY, FRAME)
    ledger.end()


@rule("did not match run output shape")
def shapes(hit: Hit, ledger: Ledger) -> None:
    ledger.found(Sign.SHAPE, hit.line_before + hit.sentence)
