"""MIGraphX: `migraphx-driver verify`, test_verify and the accuracy checker."""

import re

from tracker.reports.ledger import Ledger
from tracker.reports.rules import ABS, ATOL, NUMBER, RMS, RTOL, Hit, rule
from tracker.reports.sections import Sign

MODEL = re.compile(r"([^/\\]+)\.(?:onnx|pb|mxr|json|py)$")
# Newer releases put a logger's prefix on each line.
NEXT_LINE = r" ?(?:\S{1,200}+ ){0,6}?"


@rule("rms_tol: ", after=rf"{NUMBER}{NEXT_LINE}atol: {ATOL}{NEXT_LINE}rtol: {RTOL}", alarms=())
def tolerances(hit: Hit, ledger: Ledger) -> None:
    if ledger.section.evidence and not ledger.section.frame:
        ledger.begin()
    ledger.section.defaults = hit.figures


@rule("Running [ MIGraphX Version: ", after=r"[^\]]{1,99}\]: ", alarms=())
def command(hit: Hit, ledger: Ledger) -> None:
    ledger.command = hit.line_after


@rule("FAILED: ", after=rf"(?!{NUMBER} )(?P<name>\S{{1,500}}?)(?: {NEXT_LINE})?(?:RMS Error|error): {RMS}")
@rule("FAILED: ", after=rf"(?P<name>\S{{1,500}}+){NEXT_LINE}(?P<shape>Shape mismatch) ")
@rule("FAILED: ", after=r"(?P<name>\S{1,500}\.(?:onnx|mxr)|gpu|cpu|ref)(?= )")
@rule("RMS Error: ", after=rf"{RMS}(?={NEXT_LINE}Max diff: {NUMBER}{NEXT_LINE}Mismatch at )")
def failed(hit: Hit, ledger: Ledger) -> None:
    if model := MODEL.search(hit["name"]):
        defaults = ledger.section.defaults
        ledger.suggest(model[1])
        ledger.section.defaults = defaults
    ledger.mismatch(hit.figures, Sign.SHAPE if hit["shape"] else Sign.MISMATCH)


@rule(" is incorrect ...", before=r"Output (?P<output>\w+)")
def incorrect_output(hit: Hit, ledger: Ledger) -> None:
    ledger.mismatch({"name": f"Output {hit['output']}"}, message=f"Output {hit['output']} is incorrect")


@rule("Max Difference: ", after=ABS, alarms=())
def max_difference(hit: Hit, ledger: Ledger) -> None:
    ledger.figure(hit.figures)


@rule("FAILED: MIGraphX is not within tolerance")
def not_within_tolerance(_: Hit, ledger: Ledger) -> None:
    ledger.judge({})


@rule("Number of outputs ", after=r"\d{1,9} is not equal to expected number")
def missing_outputs(_: Hit, ledger: Ledger) -> None:
    ledger.found(Sign.SHAPE)
