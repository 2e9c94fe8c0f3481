"""TorchDynamo's and TorchInductor's accuracy checks against a float64 reference."""

from tracker.reports.ledger import Ledger
from tracker.reports.names import Name
from tracker.reports.rules import NUMBER, RMS, Hit, rule
from tracker.reports.sections import Role, Sign


@rule(
    "cuda ",
    "cpu ",
    "xpu ",
    after=r"(?:train|eval) (?P<model>[\w./-]{1,200})(?= )",
    alarms=(),
    when=lambda hit, _: not hit.line_before,
)
def benchmark(hit: Hit, ledger: Ledger) -> None:
    section = ledger.section
    if hit.line_after.startswith(" FAIL") and section.role is Role.LOOSE and section.evidence and not section.name:
        section.name = Name(hit["model"])
    ledger.suggest(hit["model"])


@rule("RMSE (res-fp64): ", after=rf"{RMS}, \(ref-fp64\): {NUMBER}")
def too_far_from_reference(hit: Hit, ledger: Ledger) -> None:
    ledger.mismatch(hit.figures)


@rule("Accuracy failed", after=r"(?: for key name (?P<key>\S{1,200})|(?=: \w| \())")
def accuracy_failed(hit: Hit, ledger: Ledger) -> None:
    if hit["key"] and ledger.section.lacks("name"):
        ledger.section.tensors[-1]["name"] = hit["key"]
    ledger.found(Sign.MISMATCH)


@rule("fail_accuracy", after="(?= )", when=lambda hit, _: not hit.line_after and "," not in hit.line_before)
@rule("AccuracyError: ", "Bad accuracy detected")
def verdict(_: Hit, ledger: Ledger) -> None:
    ledger.found(Sign.MISMATCH)
