"""googletest, and the runners that borrow its brackets: absl's and MIGraphX's."""

from tracker.reports.ledger import UNFINISHED, Ledger
from tracker.reports.names import Name
from tracker.reports.rules import COUNT, Hit, rule
from tracker.reports.sections import Role

FRAME = "googletest"
# MIGraphX's names are C++ templates, with spaces between the angle brackets.
TEMPLATE = r"<(?:[^<>]|<(?:[^<>]|<[^<>]{0,99}>){0,200}+>){0,400}+>"
TEST = rf"(?P<test>(?!\d+ tests?\b)\w(?:[^\s<\[]|\[(?![ =-])|{TEMPLATE}){{0,1500}}+)"
OUTCOMES = {"[ OK ] ": "passed", "[ COMPLETE ] ": "passed", "[ SKIPPED ] ": "skipped", "[ DISABLED ] ": "skipped"}


def _name(hit: Hit) -> Name:
    return Name.dotted(hit["test"].rstrip(",:"))


@rule("[ RUN ] ", after=TEST, alarms=())
def started(hit: Hit, ledger: Ledger) -> None:
    ledger.begin(Role.RUNNING, _name(hit), FRAME)


@rule(*OUTCOMES, after=TEST, alarms=())
def ended(hit: Hit, ledger: Ledger) -> None:
    ledger.finish(_name(hit), OUTCOMES[hit.cue])


@rule("[ FAILED ] ", after=rf"{TEST}(?P<took> \([\d.e+]{{1,20}} ?ms\))?", alarms=("FAILED",))
def failed(hit: Hit, ledger: Ledger) -> None:
    section = ledger.section
    is_summary = not hit["took"] and not hit["test"].endswith(",")
    if not is_summary and section.evidence and (section.role is Role.LOOSE or section.frame == FRAME):
        # The line that started the test may be cut off or mangled, and --gtest_brief leaves it out.
        section.role, section.name = Role.RUNNING, _name(hit)
    ledger.finish(_name(hit), "failed")


@rule("[==========] ", after=rf"(?P<count>{COUNT}) tests?(?: from \d{{1,9}} test (?:suite|case)s?)? ran", alarms=())
def ran(hit: Hit, ledger: Ledger) -> None:
    ledger.count(FRAME, passed=int(hit["count"]))
    ledger.flags.discard(UNFINISHED)
    ledger.end()


@rule("[==========] Running ", alarms=())
def running(_: Hit, ledger: Ledger) -> None:
    ledger.flags.add(UNFINISHED)


@rule("[ FAILED ] ", "[ SKIPPED ] ", after=rf"(?P<count>{COUNT}) tests?\b", alarms=())
def not_passed(hit: Hit, ledger: Ledger) -> None:
    counts = ledger.counts[FRAME]
    counts["failed" if "FAILED" in hit.cue else "skipped"] += int(hit["count"])
    counts["passed"] = max(counts["passed"] - int(hit["count"]), 0)


@rule("YOU HAVE ", after=rf"(?P<count>{COUNT}) DISABLED TEST", alarms=())
def disabled(hit: Hit, ledger: Ledger) -> None:
    ledger.count(FRAME, skipped=int(hit["count"]))
