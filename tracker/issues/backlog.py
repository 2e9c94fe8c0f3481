"""A project's issues, sorted: which still fail, which were fixed, and why the rest are neither.

It reads what the reviews stored, and decides nothing. The number of queries does not depend on the number of issues.
"""

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import TypeVar

from django.db.models import Count, Model, OuterRef, Q, QuerySet, Subquery

from tracker.base.text import clean, count
from tracker.models import Blocker, Case, CaseStatus, Event, Issue, Job, Project, Revision, Run
from tracker.models.projects import span_text
from tracker.policy.closing import Reason
from tracker.policy.evidence import NO_MODEL
from tracker.policy.types import Purpose, Status
from tracker.review.summaries import severity
from tracker.security.redaction import Redactor, without_quotes
from workers.protocol import Outcome

M = TypeVar("M", bound=Model)


class Group(StrEnum):
    """In the order in which they are shown."""

    FAILING = "failing"
    FIXED = "fixed"
    UNPROVEN = "unproven"
    APPROVAL = "approval"
    NOT_REPRODUCED = "not_reproduced"
    NO_REPRODUCER = "no_reproducer"
    RUNNING = "running"
    CLOSED = "closed"

    @property
    def heading(self) -> str:
        return HEADINGS[self]


HEADINGS = {
    Group.FAILING: "Still fails",
    Group.FIXED: "Fixed",
    Group.UNPROVEN: "Reproduced, but no fix is proven",
    Group.APPROVAL: "Waits for approval",
    Group.NOT_REPRODUCED: "Could not reproduce",
    Group.NO_REPRODUCER: "No reproducer found",
    Group.RUNNING: "Still running",
    Group.CLOSED: "Closed by a person",
}


class Why(StrEnum):
    """Why an issue could not be reproduced. Of several cases, the one that is first here speaks for the issue."""

    MISSING_PACKAGE = "missing_package"
    MISSING_FILE = "missing_file"
    CANNOT_RUN = "cannot_run"
    HANGS = "hangs"
    CRASHES = "crashes"
    MODEL_REFUSED = "model_refused"
    OTHER_FAILURE = "other_failure"
    CHECKED_NOTHING = "checked_nothing"
    PASSES = "passes"


WORDS = {
    Why.MISSING_PACKAGE: "A package or program is missing",
    Why.MISSING_FILE: "A file is missing",
    Why.CANNOT_RUN: "It could not run",
    Why.HANGS: "It hangs",
    Why.CRASHES: "It crashes",
    Why.MODEL_REFUSED: "The model is refused",
    Why.OTHER_FAILURE: "It fails in another way",
    Why.CHECKED_NOTHING: "It checked nothing",
}
UNPROVEN: dict[str, str] = {
    Reason.HELD: "the issue is on hold",
    Reason.REOPENED_BY_PERSON: "a person reopened the issue",
    Reason.TOLERANCE_CHANGED: "its tolerance was changed",
    Reason.OWN_REFERENCE: "it is compared only with itself",
    Status.UNPROVEN: "its test changed too",
    Status.CONTROL_PASSED: "the revision that failed now passes too",
    Status.NO_CONTROL: "the revision that failed cannot be run again",
    Status.OVER_BUDGET: "the time for extra runs ran out",
    Reason.NO_REPRODUCER: "another case has no reproducer",
    Status.NEVER_FAILED: "another case was never reproduced",
}
NO_PACKAGE = re.compile(r"\b(ModuleNotFoundError|ImportError|CommandNotFound)\b|The added packages ")
NO_FILE = re.compile(r"\b(FileNotFoundError|NO_SUCHFILE|No such file)\b|File doesn't exist")
UNSETTLED = (Status.FAILING_DIFFERENTLY, Status.NO_EVIDENCE, Status.UNTESTED)  # a queued run may yet change these


@dataclass(frozen=True)
class Row:
    issue: Issue  # with `number`, `upstream_url`, `fixed_by` and `broken_by`; its title is not masked
    group: Group
    text: str  # the tracker's own words, with no full stop
    quote: str = ""  # what a run said, if the reader may see it
    why: Why | None = None
    run: Run | None = None  # that the sentence is about
    title: str = ""  # masked for the reader
    waiting: int = 0  # reproducers that wait for approval, whatever the group

    @property
    def sentence(self) -> str:
        return f"{self.text}: {self.quote}." if self.quote else f"{self.text}."


@dataclass(frozen=True)
class Backlog:
    project: Project
    label: str
    groups: dict[Group, list[Row]]  # every group, even an empty one

    @property
    def total(self) -> int:
        return sum(map(len, self.groups.values()))

    @property
    def waiting(self) -> int:
        return sum(row.waiting for rows in self.groups.values() for row in rows)

    @property
    def tally(self) -> str:
        return "; ".join(f"{group.heading}: {len(rows):,}" for group, rows in self.groups.items() if rows)


def sort_backlog(project: Project, reader: Redactor | None, label: str = "") -> Backlog:
    """`reader` is None for the command line, whose user owns the database. Pull requests are left out."""
    groups: dict[Group, list[Row]] = {group: [] for group in Group}
    for facts in _read(issues_of(project, label)):
        row = replace(facts.row(), title=facts.issue.title, waiting=len(facts.waiting))
        if reader:
            quote = reader.text(row.quote) if reader.sees_logs_of(project.name) else ""
            row = replace(row, title=reader.text(row.title), text=reader.text(row.text), quote=quote)
        groups[row.group].append(row)
    groups[Group.NOT_REPRODUCED].sort(key=lambda row: list(Why).index(row.why or Why.PASSES))
    return Backlog(project, label, groups)


def issues_of(project: Project, label: str = "") -> QuerySet[Issue]:
    issues = project.issues.filter(is_pull_request=False)
    return issues.filter(labels__name=clean(" ".join(label.split())).lower()) if label.strip() else issues


def waiting_cases(project: Project, label: str = "") -> QuerySet[Case]:
    """Those whose reproducer a maintainer has yet to read, in the order of their issues."""
    cases = Case.objects.filter(issue__in=issues_of(project, label), issue__state=Issue.State.OPEN)
    waiting = cases.filter(approved=False, waived=False, reproducer__isnull=False)
    return waiting.select_related("issue__project", "reproducer").order_by("issue__number", "pk")


def why_not(run: Run) -> Why:
    """For a run that neither showed the bug nor counted as a pass."""
    said = f"{run.error_type} {run.reason}"
    if run.outcome in (Outcome.TIMEOUT, Outcome.CRASH):
        return Why.HANGS if run.outcome == Outcome.TIMEOUT else Why.CRASHES
    if NO_PACKAGE.search(said):
        return Why.MISSING_PACKAGE
    if NO_FILE.search(said):
        return Why.MISSING_FILE
    if run.outcome == Outcome.UNSUPPORTED or NO_MODEL.search(run.reason):
        return Why.MODEL_REFUSED
    if run.outcome == Outcome.INCONCLUSIVE:
        return Why.CANNOT_RUN
    return Why.OTHER_FAILURE if run.failed else Why.CHECKED_NOTHING


@dataclass
class Facts:
    """What is stored of one issue. Waived cases are left out."""

    issue: Issue
    closer: str | None  # empty if it closed on evidence
    is_queued: bool  # more than the routine run of a new tip
    has_waived: bool = False
    cases: list[Case] = field(default_factory=list)
    statuses: list[CaseStatus] = field(default_factory=list)  # of approved cases, where they must pass
    reasons: set[str] = field(default_factory=set)  # of its blockers
    tried: dict[int, tuple[int, int]] = field(default_factory=dict)  # by case: revisions that passed, and in all

    @property
    def waiting(self) -> list[Case]:
        return [case for case in self.cases if case.reproducer_id and not case.approved and self.issue.is_open]

    def row(self) -> Row:
        issue, failing = self.issue, self._having(Status.FAILING)
        if not issue.is_open and not (failing and issue.resolution == Issue.Resolution.FIXED):
            return self._closed()
        if failing:
            return self._failing(failing)
        if self.waiting:
            verb = "waits" if len(self.waiting) == 1 else "wait"
            return Row(issue, Group.APPROVAL, f"{count(len(self.waiting), 'reproducer')} {verb} for approval")
        if not any(case.reproducer_id for case in self.cases):
            text = f"{count(len(self.cases), 'failure')} reported, with nothing to run" if self.cases else ""
            text = text or ("Its cases are all waived" if self.has_waived else "It has no script, command or model")
            return Row(issue, Group.NO_REPRODUCER, text)
        if doing := self._doing():
            return Row(issue, Group.RUNNING, doing)
        return self._unproven() if self._is_reproduced() else self._not_reproduced()

    def _having(self, *wanted: Status) -> list[CaseStatus]:
        return [each for each in self.statuses if each.status in wanted]

    def _is_reproduced(self) -> bool:
        return any(each.reproduced for each in self.statuses)

    def _closed(self) -> Row:
        issue = self.issue
        if issue.resolution != Issue.Resolution.FIXED:
            return Row(issue, Group.CLOSED, f"Closed as {issue.get_resolution_display()}")
        if self.closer or not issue.fixed_by:
            return Row(issue, Group.CLOSED, "Closed as fixed on a person's word")
        broken = f", and broken by {issue.broken_text}" if issue.broken_by else ""
        return Row(issue, Group.FIXED, f"Fixed by {issue.fixed_text}{broken}")

    def _failing(self, failing: list[CaseStatus]) -> Row:
        worst = max(failing, key=_gravity)
        cases = len({each.case_id for each in failing})
        text = "Fails" if len(self.cases) == 1 else f"Fails in {cases} of {len(self.cases)} cases"
        text += f"{' now and then' if worst.flaky else ''}{_where(worst)}"
        text += f", broken by {self.issue.broken_text}" if self.issue.broken_by and self.issue.is_open else ""
        if worst.run is None:
            return Row(self.issue, Group.FAILING, text)
        own = without_quotes(worst.run.summary).rstrip(".")
        quote = "" if own == worst.run.summary else _quote(worst.run)
        return Row(self.issue, Group.FAILING, f"{text}: {own}", quote, run=worst.run)

    def _doing(self) -> str:
        """What is still to be run, if anything is."""
        if self._having(Status.AWAITING_BUILDS):
            return "It passes now, and waits for tomorrow's builds to find since when"
        if self._having(Status.CHECKING) or (self._is_reproduced() and self.reasons & {Status.CHECKING, Reason.BEHIND}):
            if self._is_reproduced():
                return "It was reproduced and passes now, and the fix is being found and confirmed"
            return "It passes now, and older revisions are being tried"
        unseen = {case.pk for case in self.cases if case.approved} - {each.case_id for each in self.statuses}
        if not (self.is_queued or self.issue.needs_review):  # the next review may queue runs
            return ""
        if unseen or self._having(Status.UNTESTED):
            return "It is approved, and waits for its first run"
        return "More runs are due" if self._having(*UNSETTLED) else ""

    def _unproven(self) -> Row:
        if unsettled := sorted(self._having(*UNSETTLED), key=lambda each: not each.reproduced):
            row = self._about(unsettled[0])
            lead = "It failed before, and now" if unsettled[0].reproduced else "One case passes now, but in another"
            return replace(row, group=Group.UNPROVEN, why=None, text=f"{lead} {_lower(row.text)}")
        fixes = [each for each in self._having(Status.FIXED, Status.UNPROVEN) if each.fixed_by]
        last = max(fixes, key=lambda each: getattr(each.fixed_by, "position", None) or 0, default=None)
        since = f"since {span_text(last.fixed_from, last.fixed_by)}" if last else "now"
        cause = next((words for reason, words in UNPROVEN.items() if reason in self.reasons), "the issue is still open")
        return Row(self.issue, Group.UNPROVEN, f"It failed before and passes {since}, but {cause}")

    def _not_reproduced(self) -> Row:
        if not self.statuses:
            text = (
                "Its model has no expected outputs" if Reason.NO_REFERENCE in self.reasons else "It has nowhere to run"
            )
            return Row(self.issue, Group.NOT_REPRODUCED, text, why=Why.CANNOT_RUN)
        row = min(map(self._about, self.statuses), key=lambda row: list(Why).index(row.why or Why.PASSES))
        if len(self.cases) == 1:
            return row
        return replace(row, text=f"None of {len(self.cases)} cases shows the bug. In one, {_lower(row.text)}")

    def _about(self, status: CaseStatus) -> Row:
        """One case on one environment, where it does not show the bug."""
        run, group = status.run, Group.NOT_REPRODUCED
        if status.passes:
            passed, tried = self.tried.get(status.case_id, (1, 1))
            text = f"It passes on {passed:,} of the {tried:,} revisions tried, and the rest show nothing of the bug"
            if passed == tried:
                text = f"It passes on all {tried:,} revisions tried" if tried > 1 else f"It passes{_where(status)}"
            return Row(self.issue, group, text, why=Why.PASSES, run=run)
        if run is None:
            return Row(self.issue, group, "The newest revisions do not build", why=Why.CANNOT_RUN)
        why = why_not(run)
        return Row(self.issue, group, f"{WORDS[why]}{_where(status)}", _quote(run), why, run)


def _read(issues: QuerySet[Issue]) -> list[Facts]:
    closes = Event.objects.filter(issue=OuterRef("pk"), kind=Event.Kind.CLOSED).order_by("-pk")
    jobs = Job.objects.filter(case__issue__in=issues)
    news = ~Q(purpose=Purpose.HEAD) | Q(case__statuses__status=Status.UNTESTED)
    queued = set(jobs.filter(news).values_list("case__issue", flat=True))
    spans = ("fixed_from", "fixed_by", "broken_from", "broken_by")
    found = _with_revisions(issues, *spans).annotate(closer=Subquery(closes.values("actor")[:1])).order_by("number")
    by_issue = {issue.pk: Facts(issue, issue.closer, issue.pk in queued) for issue in found}
    known = defaultdict(lambda: Facts(Issue(), None, False), by_issue)  # more may be imported between two queries

    counted = Case.objects.filter(issue__in=issues, waived=False)
    cases = counted.only("issue", "approved", "reproducer", "epoch").in_bulk()
    for case in cases.values():
        known[case.issue_id].cases.append(case)
    for issue in Case.objects.filter(issue__in=issues, waived=True).values_list("issue", flat=True):
        known[issue].has_waived = True
    statuses = CaseStatus.objects.filter(case__in=counted.filter(approved=True), required=True)
    statuses = statuses.filter(case__issue__state=Issue.State.OPEN) | statuses.filter(status=Status.FAILING)
    shown = _with_revisions(statuses, "fixed_from", "fixed_by", "run__revision")
    for status in shown.defer(*(f"run__{name}" for name in (*Run.BULKY, "checks"))).order_by("case", "environment"):
        if owner := cases.get(status.case_id):
            facts = known[owner.issue_id]
            # Until the next review, it may be about a reproducer that has been replaced.
            if not (facts.issue.needs_review and status.run and status.run.epoch != owner.epoch):
                facts.statuses.append(status)
    for issue, reason in Blocker.objects.filter(issue__in=issues).values_list("issue", "reason"):
        known[issue].reasons.add(reason)

    never_failed = statuses.filter(status__in=[Status.NEVER_FAILED, Status.OVER_BUDGET]).values("case")
    runs = Run.objects.filter(case__in=never_failed, voided=False).values_list("case", "epoch")
    passed = Count("revision", distinct=True, filter=Q(outcome=Outcome.PASS))
    for pk, epoch, *revisions in runs.annotate(passed=passed, tried=Count("revision", distinct=True)):
        if pk in cases and cases[pk].epoch == epoch:
            known[cases[pk].issue_id].tried[pk] = revisions[0], revisions[1]
    return list(by_issue.values())


def _with_revisions(rows: QuerySet[M], *paths: str) -> QuerySet[M]:
    return rows.select_related(*paths).defer(*(f"{path}__{name}" for path in paths for name in Revision.BULKY))


def _gravity(status: CaseStatus) -> int:
    run = status.run or Run()
    return severity(run.outcome, run.diagnosis, run.worst_diff, run.max_rel_diff)


def _where(status: CaseStatus) -> str:
    return f" on {status.run.revision}" if status.run else ""


def _quote(run: Run) -> str:
    name = run.error_type.rpartition(".")[2]
    reason = re.sub(rf"^(?:\w+\.)+(?={re.escape(name)}:)", "", run.reason)  # without the exception's module
    return (reason if name in reason else f"{name}: {reason}").rstrip(".: ")


def _lower(text: str) -> str:
    return text[0].lower() + text[1:]
