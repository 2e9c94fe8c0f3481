"""Python's tracebacks and exceptions, and the comparisons of unittest and pytest themselves."""

import re

from tracker.reports.ledger import Ledger
from tracker.reports.names import Name
from tracker.reports.rules import ABS, ATOL, NUMBER, Hit, rule
from tracker.reports.sections import Role, Sign

CLASS = r"(?:[a-z_]\w{0,60}\.){0,9}[A-Z]\w{0,80}"
AFTER_FRAME = re.compile(rf"\n(?:(?!File \").{{1,400}}\n){{0,3}}?(?P<type>{CLASS})(?:: .*)?\n")
TIMEOUTS = ("TimeoutError", "TimeoutExpired", "TimeoutException")
NOT_FAILURES = ("SkipTest", "Skipped", "XFailed")


@rule("Traceback (most recent call last)")
def traceback(_: Hit, ledger: Ledger) -> None:
    section = ledger.section
    # TVM puts its C++ stack, under the same words, inside the message of the exception.
    is_nested = section.error_type and ledger.hit.line_before.endswith(f"{section.error_type}: ")
    if section.role is Role.LOOSE and section.error_type and not section.chained and not is_nested:
        section = ledger.begin()
    if not is_nested:
        section.in_traceback = True
        ledger.found(Sign.ERROR)


@rule("During handling of the above exception", "The above exception was the direct cause")
def chained(_: Hit, ledger: Ledger) -> None:
    ledger.section.chained = True


@rule('", line ', after=r"\d{1,9},? in (?P<function>[\w<>]{1,300})", alarms=())
@rule(".py:", after=r"\d{1,9}: in (?P<function>test\w{1,300})", alarms=())
def frame(hit: Hit, ledger: Ledger) -> None:
    section = ledger.section
    is_test = re.match(r"test(?:_|[A-Z])", hit["function"]) and "-packages" not in hit.word_before
    if is_test and section.role is Role.LOOSE and not section.name and not section.tensors:
        section.name = Name(hit["function"])
    if section.in_traceback and (last := AFTER_FRAME.match(hit.ahead(1500))):
        _raised(last["type"], last[0].strip().rpartition("\n")[2], ledger)


def _class(hit: Hit) -> str:
    found = re.search(rf"(?<![A-Z]){CLASS}$", hit.word_before[-200:] + hit.cue.rstrip(":"))
    return found[0] if found else ""


def _is_raised(hit: Hit, ledger: Ledger) -> bool:
    """Tell an exception from source code and prose that name one."""
    name, lead = _class(hit), hit.line_before.removesuffix(hit.word_before)
    if name in ("", "Error") or lead.endswith(("except ", "raise ", ", ", "raises ")):
        return False
    return bool(
        ledger.section.in_traceback
        or ledger.section.verdict
        or name == "AssertionError"
        or (not lead and hit.line_after)
    )


@rule("Error:", "Exception:", when=_is_raised)
def exception(hit: Hit, ledger: Ledger) -> None:
    section = ledger.section
    if (
        section.role is Role.LOOSE
        and section.tensors
        and section.error_type
        and not (section.chained or section.marked)
    ):
        ledger.begin()
    _raised(_class(hit), _class(hit) + ":" + hit.line_after, ledger)


@rule(
    " E ", after=rf"(?=(?P<type>{CLASS}(?:Error|Exception)(?= )|{CLASS}(?=: )|assert(?= )))", alarms=("\nE  ", " E  ")
)
def marked_by_pytest(hit: Hit, ledger: Ledger) -> None:
    section = ledger.section
    if section.marked and not section.chained:
        if section.role is not Role.LOOSE or not hit["type"].endswith(("Error", "assert")):
            return
        section = ledger.begin()  # --tb=line prints no headings
    if not section.verdict and not hit["type"].endswith(("Error", "Exception", "assert", "Failed")):
        return
    if not section.marked and section.role is Role.DETAILS:
        # What came before is source code and local variables, where numpy's documentation has figures of its own.
        section.tensors, section.evidence, section.error_type = [], Sign.NONE, ""
    section.marked = True
    _raised("AssertionError" if hit["type"] == "assert" else hit["type"], hit.line_after, ledger)


def _raised(name: str, message: str, ledger: Ledger) -> None:
    section, name = ledger.section, name.rpartition(".")[2]
    if section.error_type and not section.chained and not section.in_traceback:
        return
    if name in NOT_FAILURES and section.role is Role.LOOSE:
        section.excused = True
        ledger.doubts[f"the output says: {message}"] = None
        ledger.end()
        return
    if section.evidence <= Sign.ERROR:
        section.message = message
    section.error_type, section.in_traceback, section.chained = name, False, False
    ledger.found(Sign.TIMEOUT if name in TIMEOUTS else Sign.ERROR, message)


@rule(
    " within ",
    before=rf"{NUMBER} != {NUMBER}",
    after=rf"(?:\d{{1,3}} places|{ATOL} delta)(?: \({ABS} difference\))?",
    alarms=(),
)
def not_almost_equal(hit: Hit, ledger: Ledger) -> None:
    ledger.mismatch(hit.figures, message=ledger.section.message)


def _after_assertion(_: Hit, ledger: Ledger) -> bool:
    return ledger.section.error_type == "AssertionError" and not ledger.section.tensors


@rule(
    "False = ",
    after=r"<?(?:function |built-in method )?[\w.]{0,40}(?:allclose|isclose|array_equal|equal)\b",
    alarms=(),
    when=_after_assertion,
)
@rule("comparison failed", " ± ", "== approx(", alarms=(), when=_after_assertion)
def not_close(_: Hit, ledger: Ledger) -> None:
    ledger.mismatch({}, message=ledger.section.message)


@rule(
    "assert ",
    "assertTrue(",
    after=r"(?:np|numpy|torch|jnp)\.(?:allclose|array_equal|equal)\([^#]{0,200}? (?:\^[~^]* )?(?=AssertionError)",
    alarms=(),
    when=lambda _, ledger: ledger.section.evidence,
)
def asserted_close(hit: Hit, ledger: Ledger) -> None:
    ledger.found(Sign.MISMATCH, hit.text.rstrip("^~ "))
