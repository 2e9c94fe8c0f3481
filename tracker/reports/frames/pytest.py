"""pytest: progress lines, headings of every traceback style, the short summary, xdist and the totals."""

import re
from collections import Counter

from tracker.reports.ledger import UNFINISHED, Ledger
from tracker.reports.names import Name
from tracker.reports.rules import Hit, rule
from tracker.reports.sections import Role, Sign

FRAME = "pytest"
EXCUSED_PART = "pytest: passes or expected failures"
FAILURES_PART = "pytest: failures"
WARNINGS_PART = "pytest: warnings"
PARTS = {
    "= FAILURES =": FAILURES_PART,
    "= ERRORS =": FAILURES_PART,
    "= PASSES =": EXCUSED_PART,
    "= XFAILURES =": EXCUSED_PART,
    "= XPASSES =": EXCUSED_PART,
    "= warnings summary": WARNINGS_PART,
}
PARAMETERS = r"(?P<parameters>\[(?:[^\[\]]|\[(?:[^\[\]]|\[[^\[\]]{0,99}\]){0,200}+\]){0,600}+\]|\[\S{0,600})?"
PATH = rf"(?P<path>\w{{1,300}}+(?:::(?:\(\)::)?\w{{1,300}}+){{0,5}}){PARAMETERS}"
NODE = rf"(?P<file>[^\s:]{{1,300}}\.py)::{PATH}"
OUTCOMES = {
    "PASSED": "passed",
    "XPASS": "passed",
    "FAILED": "failed",
    "ERROR": "failed",
    "RERUN": "failed",
    "SKIPPED": "skipped",
    "XFAIL": "skipped",
}
REASON = r"(?: \((?:[^()]|\([^()]{0,99}\)){0,300}+\))?"
STATUS = rf"(?P<status>{'|'.join(OUTCOMES)})\b{REASON}"
TITLE = rf"(?P<stage>ERROR at \w{{1,9}} of |ERROR collecting )?(?P<path>[A-Za-z][\w./\\-]{{0,300}}+){PARAMETERS}"
LAST_WORDS = "passed|failed|skipped|deselected|warning|warnings|error|errors|rerun|tests ran|collected"
SUBTEST = r"(?: [\[(][^_]{0,200}?[\])])?"


def _name(hit: Hit, file: str = "") -> Name:
    *groups, function = re.split(r"::(?:\(\)::)?|\.", hit["path"])
    parameters = hit["parameters"]
    if "- " in parameters:
        # Mail and editors wrap lines after a hyphen.
        start = hit.page.flat.find(parameters, hit.start)
        parameters = hit.page.text[start : start + len(parameters)].replace("-\n", "-").replace("\n", " ")
    return Name(function + parameters, ".".join(groups), file or hit["file"])


def _is_running(_: Hit, ledger: Ledger) -> bool:
    return ledger.section.role is Role.RUNNING and ledger.section.frame == FRAME


def _is_progress(hit: Hit, ledger: Ledger) -> bool:
    """Test ids also turn up in warnings, timings and the output of a failed test."""
    if hit["status"]:
        return True
    lead = hit.line_before.removesuffix(hit.word_before)
    is_aside = WARNINGS_PART in ledger.flags or ledger.section.role is Role.DETAILS
    return not is_aside and (not lead or lead.endswith(("%] ", "PASSED ", "pytest ")))


@rule(".py::", after=rf"{PATH}(?: <- \S{{1,300}})?(?: {STATUS})?", alarms=(), when=_is_progress)
def progress(hit: Hit, ledger: Ledger) -> None:
    name = _name(hit, hit.word_before + ".py")
    if hit["status"] != "PASSED":
        ledger.begin(Role.RUNNING if hit["status"] or "pytest " not in hit.line_before else Role.LOOSE, name, FRAME)
    if hit["status"]:
        _finish(name, hit["status"], ledger)


def _finish(name: Name, status: str, ledger: Ledger) -> None:
    ledger.finish(name, OUTCOMES[status])
    if status == "XFAIL":
        ledger.mute()


def _leads_its_test(hit: Hit, ledger: Ledger) -> bool:
    """With -s the status of one test can stand alone, on the line before the next test."""
    if hit.page.text[hit.start + len(hit.cue) - 1] == " ":
        return True
    return hit.line_before[-2:] in ("", "] ") and not _is_running(hit, ledger)


@rule(
    *(f"{status} " for status in OUTCOMES),
    after=rf"(?:\[[\d.]{{1,12}}s\] )?{NODE}",
    alarms=("FAILED", "RERUN"),
    when=_leads_its_test,
)
@rule("ERROR ", after=r"(?P<module>[^\s:]{1,300}\.py)(?= - | =| !| ERROR| FAILED| \d+ error)", alarms=())
def summary(hit: Hit, ledger: Ledger) -> None:
    name = Name(hit["module"]) if hit["module"] else _name(hit)
    status = hit.cue.strip()
    if OUTCOMES[status] == "failed":
        ledger.failed(name, Role.SUMMARY, FRAME)
    else:
        _finish(name, status, ledger)


@rule(
    *OUTCOMES,
    after=r"(?= )",
    alarms=(),
    when=lambda hit, ledger: _is_running(hit, ledger) and re.match(r"$| \[| \(", hit.line_after),
)
def late_status(hit: Hit, ledger: Ledger) -> None:
    if ledger.section.name:
        _finish(ledger.section.name, hit.cue, ledger)


@rule("___ ", after=rf"{TITLE}{SUBTEST} _{{2,200}}")
@rule(" _ ", " __ ", after=rf"(?=\S{{30}}|ERROR){TITLE} _{{1,3}}(?= )", alarms=())
def heading(hit: Hit, ledger: Ledger) -> None:
    if EXCUSED_PART in ledger.flags:
        ledger.mute()
    elif not hit["path"].endswith(".py"):
        if re.search("(?i)test", hit["path"]) or FAILURES_PART in ledger.flags:
            ledger.failed(_name(hit), Role.DETAILS, FRAME)
    elif hit["stage"]:
        ledger.failed(Name(hit["path"]), Role.DETAILS, FRAME)
    else:
        ledger.end()


@rule("crashed while running ", after=rf"['\"]{NODE}")
def lost_worker(hit: Hit, ledger: Ledger) -> None:
    ledger.failed(_name(hit), Role.DETAILS, FRAME)
    ledger.found(Sign.CRASH, "The xdist worker crashed.")


@rule(
    *PARTS,
    "= short test summary info =",
    "= test session starts =",
    "-- Docs: https://docs.pytest.org",
    alarms=tuple(title for title, part in PARTS.items() if part != WARNINGS_PART),
)
def part(hit: Hit, ledger: Ledger) -> None:
    ledger.flags -= set(PARTS.values())
    ledger.end()
    if hit.cue in PARTS:
        ledger.flags.add(PARTS[hit.cue])
    if WARNINGS_PART in ledger.flags:
        ledger.mute()
    if "session starts" in hit.cue:
        ledger.flags.add(UNFINISHED)


@rule("SKIPPED [", after=r"\d{1,9}\] \S{1,300}\.py", alarms=())
def reason_for_skip(_: Hit, ledger: Ledger) -> None:
    ledger.mute()


@rule(
    *(f"{word} in " for word in LAST_WORDS.split("|")),
    after=r"\d[\d.]{0,12}(?:s\b| seconds)",
    before=r"(?<![\w.])(?P<counts>(?:\d{1,9} [a-z ]{4,16}, ){0,9}"
    r"(?:\d{1,9}|no|\d{1,9}/\d{1,9}) (?:x|subtests |tests? )?)",
    alarms=(),
)
def totals(hit: Hit, ledger: Ledger) -> None:
    counts: Counter[str] = Counter()
    for count, word in re.findall(r"(\d+) (?:subtests )?([a-z]+)", hit["counts"] + hit.cue):
        counts[word] += int(count)
    ledger.count(
        FRAME,
        passed=counts["passed"] + counts["xpassed"],
        failed=counts["failed"] + counts["error"] + counts["errors"] or counts["rerun"],
        skipped=counts["skipped"] + counts["xfailed"],
    )
    ledger.flags -= {*PARTS.values(), UNFINISHED}
    ledger.end()


@rule("collected 0 items", alarms=())
def nothing_collected(_: Hit, ledger: Ledger) -> None:
    ledger.count(FRAME)


@rule("! KeyboardInterrupt !", "! _pytest.outcomes.Exit", output_only=True)
def stopped_early(_: Hit, ledger: Ledger) -> None:
    ledger.found(Sign.ERROR, "pytest was stopped before its last test.")
