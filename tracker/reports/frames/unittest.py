"""unittest, with nose and absl, which print the same."""

import re

from tracker.reports.ledger import Ledger
from tracker.reports.names import Name
from tracker.reports.rules import COUNT, Hit, rule
from tracker.reports.sections import Role

FRAME = "unittest"
PLACE = r" \((?P<place>[A-Za-z_][\w.]{0,300})\)"
ARGUMENTS = r"\((?:[^()]|\([^()]{0,200}\)){0,300}+\)"
SUBTEST = (
    r"(?P<subtest> (?:\[[^\]]{1,200}\](?: \(\w+=[^()]{0,200}\))?|\(\w{1,60}=(?:[^()]|\([^()]{0,99}\)){0,300}+\)))?"
)
RESULT = r"(?P<result>ok|FAIL|ERROR|skipped|SKIP|expected failure|unexpected success)\b"
REASON = r"""(?:(?<=skipped) (?:'[^']{0,500}'|"[^"]{0,500}"))?"""
OUTCOMES = {"ok": "passed", "FAIL": "failed", "ERROR": "failed", "unexpected success": "passed"}
PROGRESS = re.compile(rf"(?<![\w.])(?P<test>\w{{1,300}}+){PLACE}{SUBTEST}(?P<docstring> [^()]{{1,200}})?\Z")
NOSE_PROGRESS = re.compile(rf"(?<!\S)(?P<test>(?:\w+\.)+test\w*(?:{ARGUMENTS})?)\Z")


def _name(test: str, place: str = "", subtest: str = "") -> Name:
    if not place:
        path, bracket, arguments = test.partition("(")
        place, _, function = path.rpartition(".")
        test = function + bracket + arguments
    module, _, group = place.removesuffix(f".{test}").rpartition(".")
    return Name(test + subtest, group, "" if module == "__main__" else module)


def _after_rule(hit: Hit, _: Ledger) -> bool:
    return hit.behind(6) == "===== " or hit.ahead(7).lstrip().startswith("-----")


@rule(
    "FAIL: ",
    "ERROR: ",
    after=rf"(?P<test>[A-Za-z_]\w{{0,300}}){PLACE}{SUBTEST}",
    alarms=("FAIL:", "... FAIL", "... ERROR", "ERROR: test"),
    when=lambda hit, ledger: "." in hit["place"] or _after_rule(hit, ledger),
)
@rule("FAIL: ", "ERROR: ", after=rf"(?P<test>[A-Za-z_][\w.]{{0,300}}(?:{ARGUMENTS})?)(?= -----)", alarms=())
@rule("FAIL: ", after=rf"(?P<test>(?:\w{{1,99}}\.){{0,9}}test_\w{{1,300}}+(?:{ARGUMENTS})?)(?![./:])")
@rule("FAIL: ", "ERROR: ", after=r"(?P<title>[^=]{1,200}?)(?= -{20})", before="={20} ", alarms=())
def heading(hit: Hit, ledger: Ledger) -> None:
    name = Name(hit["title"]) if hit["title"] else _name(hit["test"], hit["place"], hit["subtest"])
    ledger.failed(name, Role.DETAILS, FRAME)


def _named_before(hit: Hit) -> Name | None:
    text = hit.behind(400).rpartition(" ... ")[2]
    if ")" in text and (found := PROGRESS.search(text)) and "." in found["place"]:
        return _name(found["test"], found["place"], found["subtest"] or "")
    found = NOSE_PROGRESS.search(text) if ".test" in text else None
    return _name(found["test"]) if found else None


@rule(" ... ", after=f"(?:{RESULT}{REASON})?", alarms=(), when=lambda hit, _: _named_before(hit))
def progress(hit: Hit, ledger: Ledger) -> None:
    ledger.begin(Role.RUNNING, _named_before(hit), FRAME)
    if hit["result"]:
        late_result(hit, ledger)


def _is_awaited(hit: Hit, ledger: Ledger) -> bool:
    alone = not hit.line_before and (not hit.line_after or hit.cue == " skipped")
    return alone and ledger.section.role is Role.RUNNING and ledger.section.frame == FRAME


@rule(" ok", " FAIL", " ERROR", " skipped", " expected failure", after=f"(?= ){REASON}", alarms=(), when=_is_awaited)
def late_result(hit: Hit, ledger: Ledger) -> None:
    if name := ledger.section.name:
        ledger.finish(name, OUTCOMES.get(hit["result"] or hit.cue.strip(), "skipped"))


@rule(
    "Ran ",
    after=rf"(?P<ran>{COUNT}) tests? in [\d.]{{1,20}}s(?: ?(?P<result>OK|FAILED|NO TESTS RAN)"
    r"(?: \((?P<counts>[\w =,]{1,200})\))?)?",
    alarms=(),
)
def totals(hit: Hit, ledger: Ledger) -> None:
    counts = {word.strip(): int(count) for word, count in re.findall(r"([a-zA-Z ]+)=(\d{1,18})", hit["counts"])}
    skipped = sum(counts.get(word, 0) for word in ("skipped", "SKIP", "expected failures"))
    failed = max(counts.get("failures", 0) + counts.get("errors", 0), hit["result"] == "FAILED")
    failed = min(failed, max(int(hit["ran"]) - skipped, 1))  # each failing subtest is in the count of failures
    ledger.count(FRAME, passed=int(hit["ran"]) - failed - skipped, failed=failed, skipped=skipped)
    ledger.end()
