"""How people label the failures that they paste: a shell prompt, a `case` line, the first cell of a table row."""

from tracker.reports.ledger import Ledger
from tracker.reports.rules import Hit, rule
from tracker.reports.sections import Role


@rule(
    " case ", " Case ", after=r"(?P<test>[A-Za-z]{1,40}_\w{1,200}\((?:[^()]|\([^()]{0,99}\)){0,300}+\))(?!:)", alarms=()
)
@rule(
    "| test", after=r"(?P<rest>\S{1,300}) \|", alarms=(), when=lambda hit, _: hit.line_before.rstrip()[-1:] in ("", "|")
)
def label(hit: Hit, ledger: Ledger) -> None:
    ledger.suggest(hit["test"] or f"test{hit['rest']}")


@rule(
    "$ ",
    after=r"(?=[\w./~])",
    alarms=(),
    when=lambda hit, _: not hit.line_before or ("@" in hit.line_before and " " not in hit.line_before),
)
def prompt(hit: Hit, ledger: Ledger) -> None:
    if ledger.section.evidence and (
        ledger.section.role is not Role.LOOSE or not ledger.section.name or ledger.section.tensors
    ):
        ledger.end()
    ledger.command = hit.line_after
