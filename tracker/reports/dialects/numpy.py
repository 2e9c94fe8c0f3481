"""numpy.testing from 1.13 on. ONNX's backend tests, TVM, JAX and TensorFlow all compare through it."""

from tracker.reports.ledger import Ledger
from tracker.reports.rules import ABS, ATOL, MISMATCHED, PERCENT, REL, RTOL, TOTAL, Hit, rule
from tracker.reports.sections import Sign

SHAPE = r"\([\d, L]{0,200}\)"


def _is_printed(hit: Hit, _: Ledger) -> bool:
    """In quotes, the words are source code, such as a test that expects this message."""
    return (
        not hit.line_before.endswith(("= '", '= "', "='", '="', 'r"', "r'", 'f"', "f'"))
        or "message=" in hit.word_before
    )


@rule("Not equal to tolerance", after=rf"(?: rtol={RTOL}(?:, atol={ATOL})?|(?= \d{{0}}$| r))", when=_is_printed)
@rule(
    "Arrays are not ",
    after=r"(?:(?:almost )?equal(?: to \d{1,3} decimals)?|(?:strictly |less-)ordered)",
    when=_is_printed,
)
@rule("Items are not equal", after=r"(?=:| to \d)", when=_is_printed)
def heading(hit: Hit, ledger: Ledger) -> None:
    ledger.assertion(hit.figures, message=hit.text)


@rule("Mismatched elements:", after=rf" ?{MISMATCHED}(?: ?/ ?{TOTAL}(?=[:(,.]| \S))?(?: ?\({PERCENT} ?%\))?")
@rule("(mismatch ", "Mismatch: ", after=rf"{PERCENT}%")
def mismatched(hit: Hit, ledger: Ledger) -> None:
    if any(hit.figures.get(name) for name in ("mismatched", "mismatch_percent")):
        ledger.detail(hit.figures)
    else:
        ledger.figure(hit.figures)


@rule("Max absolute difference", after=rf"(?P<violations> among violations)?: ?{ABS}", alarms=("among violations",))
@rule("Max relative difference", after=rf"(?P<violations> among violations)?: ?{REL}", alarms=())
def difference(hit: Hit, ledger: Ledger) -> None:
    if hit["violations"] or hit.line_before == "E ":
        ledger.detail(hit.figures)
    else:
        ledger.figure(hit.figures)


@rule(" x: array(", " ACTUAL: array(", alarms=(), when=lambda _, ledger: "max_rel_diff" in ledger.section.unjudged)
def arrays(_: Hit, ledger: Ledger) -> None:
    """A script may print the same words as numpy when it passes, but only a failure goes on to the arrays."""
    ledger.judge({}, "Arrays differ")


@rule("nan location mismatch", "inf location mismatch", after=":", when=lambda hit, _: "'" not in hit.line_after[:3])
def misplaced(_: Hit, ledger: Ledger) -> None:
    ledger.detail({})


@rule("(shapes ", after=rf"{SHAPE}, {SHAPE} mismatch\)")
def shapes(_: Hit, ledger: Ledger) -> None:
    ledger.detail({}, Sign.SHAPE)
