"""MIOpen's tests and MIOpenDriver. The number after FAILED is an RMS error, and passing runs print `Max diff` too."""

from tracker.reports.ledger import Ledger
from tracker.reports.rules import ABS, NUMBER, RMS, Hit, rule
from tracker.reports.sections import Role, Sign

DIRECTION = r"(?:Forward|Backwards?|Fwd|Bwd)(?: [\w-]{1,20}){0,5} "


@rule("bin/test_", after=r"(?P<test>\w{1,200})(?= --(?:float|half|double|int8|bfloat16)\b)", alarms=())
def test_command(hit: Hit, ledger: Ledger) -> None:
    ledger.suggest(f"test_{hit['test']}")
    if not ledger.section.evidence:
        ledger.section.command = hit.word_before + hit.sentence


@rule("MIOpenDriver ", after=r"[a-z]\w{1,30}(?= -)", alarms=())
def driver_command(hit: Hit, ledger: Ledger) -> None:
    section = ledger.section
    if section.role is Role.LOOSE and not section.name and section.evidence and not section.lacks("max_abs_diff"):
        section = ledger.begin()
    if not section.evidence:
        section.command = hit.word_before + hit.sentence


@rule(
    "FAILED: ",
    "Failed: ",
    before=rf"(?P<name>{DIRECTION})",
    after=rf"{RMS}(?: > {NUMBER})?",
    alarms=("FAILED", "Failed:"),
)
@rule("FAILED on ", "Failed on ", "failed on ", before=r"verification ", after=rf"(?P<name>[\w ]{{1,40}}): {RMS}")
@rule("FAILED: ", after=rf"{RMS} > {NUMBER}")
def driver_failed(hit: Hit, ledger: Ledger) -> None:
    name = {"name": hit["name"].strip()} if hit["name"] else {}
    ledger.mismatch(hit.figures | name, message=hit.line_before + hit.sentence)
    # The driver prints no max diff of its own, so the next one is not this tensor's.
    ledger.section.unjudged = {"name": None}


@rule("FAILED: ", after=rf"(?!\d+ (?!Iteration:|Max diff:)){RMS}(?= |Iteration)")
def test_failed(hit: Hit, ledger: Ledger) -> None:
    ledger.mismatch(hit.figures)


@rule(" failed verification")
def tensor_failed(hit: Hit, ledger: Ledger) -> None:
    section = ledger.section
    name = {"name": hit.line_before[-60:]} if 0 < len(hit.line_before) <= 60 else {}
    if section.lacks("max_abs_diff"):
        section.tensors[-1] |= name
    elif "rms_error" not in section.unjudged and hit.line_before.endswith(("tensor", "output")):
        ledger.mismatch(name, message=hit.line_before + hit.sentence)


@rule(" error: ", after=rf"{RMS}(?= Max diff| Iteration)", alarms=())
@rule("Verifies ", after=rf"(?:OK )?on [A-Za-z ]{{1,30}}\({RMS}", alarms=())
def passed(hit: Hit, ledger: Ledger) -> None:
    ledger.measure(hit.figures)


@rule("Max diff: ", after=ABS, alarms=())
def max_diff(hit: Hit, ledger: Ledger) -> None:
    """MIGraphX prints the same line."""
    ledger.figure(hit.figures)


@rule("Sqr error : ", after=rf"{NUMBER} Max err: {ABS}")
def pooling_failed(hit: Hit, ledger: Ledger) -> None:
    ledger.mismatch(hit.figures)


@rule("Error beyond tolerance", after=rf"(?: Error: ?{RMS})?")
def beyond_tolerance(hit: Hit, ledger: Ledger) -> None:
    ledger.mismatch(hit.figures)


@rule("Non finite number found in ", after=r"(?:gpu|GPU)")
def not_finite(_: Hit, ledger: Ledger) -> None:
    if ledger.section.verdict:
        ledger.found(Sign.MISMATCH)
