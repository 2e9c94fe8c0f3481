"""One review of one issue, in one transaction: weigh its runs, close or reopen it, and queue more runs.

A whole review reads every run. A routine review, as after a push, skips the redundant ones, so that its cost does not
grow with the history. It is trusted only to say that nothing has changed, and otherwise it starts again as a whole one.
"""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from tracker.base.errors import UserError
from tracker.jobs.problems import Work
from tracker.jobs.revisions import read_changes
from tracker.jobs.tags import name_first_tags
from tracker.models import Blocker, Case, CaseStatus, Event, Issue, Job, Problem, Project, Run
from tracker.models.signals import issue_reviewed
from tracker.policy.bisection import latest_stretch
from tracker.policy.closing import (
    Decision,
    IssueFacts,
    Obstacle,
    Reason,
    decide,
    has_regressed,
    last_fix,
    required_environments,
)
from tracker.policy.evidence import GRAVE, Meaning
from tracker.policy.types import Purpose, Span, Status
from tracker.review import lifecycle
from tracker.review.bisections import store_bisections
from tracker.review.blockers import blocker_for, flag_closed_upstream
from tracker.review.branch import ChangesUnread, branch_of
from tracker.review.cases import (
    CaseReview,
    chosen_environments,
    fetch_head_runs,
    issue_facts,
    review_case,
    store_redundancy,
)
from tracker.review.outbox import refresh_dry_run
from tracker.review.planning import queue_runs
from tracker.review.references import advance_references
from tracker.review.repeats import Repeats
from tracker.review.runs import read_runs
from tracker.review.settled import is_settled, newest_run, rules
from tracker.review.statuses import Stored, is_unchanged, read_statuses, store_statuses
from tracker.review.summaries import store_summary
from workers.protocol import Outcome

log = logging.getLogger(__name__)

SETTLED_AT_ONCE = 50  # issues; their results wait for as long as they are locked


def review_due(issues: QuerySet[Issue], schedule: bool = True, after_each: Callable[[], None] = lambda: None) -> None:
    """Review each issue that is marked. One that raises holds up no other, and waits before it is tried again.

    Any number of processes may do this at once. The lock on a marked issue is the claim to its review.
    """
    failing = Problem.objects.filter(kind=Problem.Kind.REVIEW)
    due = issues.filter(needs_review=True).exclude(pk__in=failing.filter(retry_at__gt=timezone.now()).values("issue"))
    if schedule:
        settled = Q(settled_under=rules(), needs_whole_review=False) & ~Q(pk__in=failing.values("issue"))
        for project_id in set(due.filter(settled).values_list("project", flat=True)):
            last = 0
            while last := _take_repeats(due.filter(settled, project=project_id, pk__gt=last)):
                after_each()
        due = due.exclude(settled)
    for issue_id, project_id in due.order_by("pk").values_list("pk", "project"):
        try:
            # Whoever wants only the verdicts waits for them. A scheduler goes on to an issue that nobody holds.
            _review(issue_id, _locking(due, skip_locked=schedule), schedule)
        except Exception as error:
            Work(Problem.Kind.REVIEW, issue_id, project_id, issue_id).raised(error)
        after_each()


def review_issue(issue_id: int, schedule: bool = True) -> None:
    """Without `schedule` no job is made, and the issue stays marked for a review that makes them."""
    _review(issue_id, _locking(Issue.objects.all(), skip_locked=False), schedule)


def _review(issue_id: int, claimable: QuerySet[Issue], schedule: bool) -> None:
    while True:
        try:
            with transaction.atomic():
                if issue := claimable.filter(pk=issue_id).first():
                    Review(issue).carry_out(schedule)
                    if schedule:  # without it, the part that failed may have been skipped
                        Work(Problem.Kind.REVIEW, issue_id).succeeded()
            if issue and issue.fixed_by_id and not issue.fixed_in:
                _name_tag(issue)
            return
        except ChangesUnread as unread:
            read_changes(unread.project, unread.positions, fetch=not schedule)


def _name_tag(issue: Issue) -> None:
    """After the review, as it may run git. If that fails, the next poll names the tag."""
    with suppress(UserError):
        if issue.project.kind == Project.Kind.GIT and name_first_tags(issue.project, Issue.objects.filter(pk=issue.pk)):
            refresh_dry_run(Issue.objects.get(pk=issue.pk))


@transaction.atomic
def _take_repeats(settled: QuerySet[Issue]) -> int:
    """For the first few issues that nobody holds. Returns the id of the last, or 0 if there were none."""
    if not (issues := list(_locking(settled, skip_locked=True).order_by("pk")[:SETTLED_AT_ONCE])):
        return 0
    try:
        with transaction.atomic():
            Repeats(issues).take_in()
    except Exception:
        Issue.objects.filter(pk__in=[issue.pk for issue in issues]).update(settled_under="")
        log.exception("Settled issues could not be followed together, so each gets a review.")
    return issues[-1].pk


def _locking(issues: QuerySet[Issue], *, skip_locked: bool) -> QuerySet[Issue]:
    """The project is read afterwards. Joined here, it would be as it was before a change that held the lock."""
    return issues.select_for_update(no_key=True, of=["self"], skip_locked=skip_locked)


class Review:
    """The caller holds the issue's lock."""

    def __init__(self, issue: Issue) -> None:
        self.issue = issue
        self.branch = branch_of(issue)
        self.cases = issue.cases.select_related("reproducer", "known_bad").in_bulk()
        self.case_reviews: dict[tuple[int | None, int | None], CaseReview] = {}  # by case and environment

    def carry_out(self, schedule: bool) -> None:
        issue = self.issue
        issue.needs_review, issue.settled_under = not schedule, ""
        if case := _untestable_new_case(issue, self.cases.values()):
            lifecycle.reopen_for_case(issue, case)
        if issue.is_tested:
            advance_references(issue, self.cases.values())
            self._decide_and_act(schedule)
        else:
            Job.objects.filter(case__issue=issue, lease=None).exclude(purpose=Purpose.REQUESTED).delete()
            CaseStatus.objects.filter(case__issue=issue).update(stalled_on=None)
            issue.blockers.all().delete()
            issue.bisections.all().delete()
            store_summary(issue)
            issue.needs_whole_review = False  # whatever has it tested again asks for one
            self._settle()
        issue.save()

    def doubts(self) -> list[Blocker]:
        """What would keep a closed issue from closing now, but for one more control. Changes nothing."""
        decision = decide(self._read_facts(whole=True))
        return [] if decision.closing_runs else self._blockers(decision.obstacles)

    def _decide_and_act(self, schedule: bool) -> None:
        issue, was_open = self.issue, self.issue.is_open
        stored = read_statuses(issue)
        whole, issue.needs_whole_review = issue.needs_whole_review, False
        facts = self._read_facts(whole=whole)
        if not whole and not self._is_uneventful(facts, stored):
            whole, facts = True, self._read_facts(whole=True)
        decision = decide(facts)
        reviews, required = list(self.case_reviews.values()), self._required(facts)
        store_statuses(stored, reviews, set(required))
        store_redundancy(reviews)
        if issue.is_open:
            self._close_if_fixed(decision, required)
        else:
            self._reopen_if_regressed(required)
        self._store_blockers(decision)
        store_summary(issue)
        if schedule:
            closing = {self.case_reviews[key] for key in decision.closing_runs if issue.is_open}
            queue_runs(issue, reviews, closing)
            issue_reviewed.send(Issue, issue=issue, reviews=reviews)
            if was_open == issue.is_open and self._follows_the_branch() and is_settled(issue, reviews, decision):
                self._settle()
        if whole:  # a routine review wants no runs but the tip's
            store_bisections(issue, self.branch, self.case_reviews)

    def _follows_the_branch(self) -> bool:
        """And nothing else: a pull request has its own head, and a missing reference is asked for again in time."""
        awaits_reference = any(case.reproducer and case.reproducer.needs_reference for case in self.cases.values())
        return not (self.issue.is_pull_request or self.branch.tip is None or awaits_reference)

    def _settle(self) -> None:
        self.issue.settled_under, self.issue.settled_at_run = rules(), newest_run()

    def _is_uneventful(self, facts: IssueFacts, stored: Stored) -> bool:
        """Whether there is nothing to do but test the tip, which is all that a routine review may conclude."""
        if any(review.assessment.wanted or not is_unchanged(review, stored) for review in self.case_reviews.values()):
            return False
        if not self.issue.is_open:
            return _find_regression(self.issue, self._required(facts)) is None
        decision = decide(facts)
        return not decision.fixed and not decision.closing_runs

    def _required(self, facts: IssueFacts) -> list[CaseReview]:
        cases = [case for case in facts.cases if not case.waived]
        return [self.case_reviews[case.id, each.id] for case in cases for each in required_environments(case)]

    def _read_facts(self, *, whole: bool) -> IssueFacts:
        """Read the runs, and assess each case on each environment."""
        issue = self.issue
        self.branch.is_whole_review = whole
        environments = list(issue.project.environments.filter(retired=False))
        runs, chosen = read_runs(issue, self.branch, whole=whole), chosen_environments([issue])
        current = (run for pk, case in self.cases.items() for run in runs[pk] if run.epoch == case.epoch)
        times = (run.created_at for run in current if run.outcome != Outcome.INCONCLUSIVE)
        issue.evidence_at = max(times, default=None)
        by_case = {
            pk: review_case(case, environments, chosen[pk], self.branch, runs[pk]) for pk, case in self.cases.items()
        }
        self.case_reviews = {(pk, review.environment.pk): review for pk in by_case for review in by_case[pk]}
        fetch_head_runs(self.case_reviews.values())
        return issue_facts(issue, self.cases.values(), by_case, chosen)

    def _close_if_fixed(self, decision: Decision, required: Sequence[CaseReview]) -> None:
        self._name_break(required)
        if decision.fixed:
            self._set_fix(decision.fixed)
            self.issue.streak = min(review.assessment.streak for review in required if review.assessment.fixed)
            lifecycle.close_as_fixed(self.issue, sorted({review.environment.name for review in required}))

    def _reopen_if_regressed(self, required: Sequence[CaseReview]) -> None:
        issue = self.issue
        if regression := _find_regression(issue, required):
            self._set_break(regression.broken)
            lifecycle.reopen_as_regressed(issue, regression.run, regression.cause)
        elif all(review.assessment.status in (Status.FIXED, Status.NEVER_FAILED) for review in required):
            self._name_break(required)
            # History may have been rewritten under the fix.
            fix = last_fix([review.facts for review in required])
            if fix and issue.resolution == Issue.Resolution.FIXED:
                self._set_fix(fix)

    def _name_break(self, required: Sequence[CaseReview]) -> None:
        issue = self.issue
        if issue.broken_by and issue.broken_by.position is None:
            self._set_break(None)
        failing = [review for review in required if review.assessment.status is Status.FAILING]
        candidates = failing or [review for review in required if review.assessment.status is Status.FIXED]
        span = _earliest_break(candidates)
        if span is None or any(review.assessment.wanted for review in candidates):
            return
        before = issue.broken_text
        self._set_break(span)
        if issue.broken_text != before:
            issue.events.create(
                kind=Event.Kind.BISECTED, text=f"Broken by {issue.broken_text}", revision=issue.broken_by
            )

    def _set_fix(self, span: Span) -> None:
        issue, (first, last) = self.issue, map(self.branch.at, span)
        if (issue.fixed_from_id, issue.fixed_by_id) == (first.pk, last.pk):
            return
        was_unreleased = issue.fixed_by is not None and issue.fixed_by.is_pre_release
        issue.fixed_from, issue.fixed_by, issue.fixed_in = first, last, ""
        if was_unreleased and not last.is_pre_release:
            issue.events.create(kind=Event.Kind.BISECTED, text=f"Fixed by {issue.fixed_text}", revision=last)

    def _set_break(self, span: Span | None) -> None:
        self.issue.broken_from, self.issue.broken_by = map(self.branch.at, span) if span else (None, None)

    def _store_blockers(self, decision: Decision) -> None:
        issue = self.issue
        obstacles = decision.obstacles if issue.is_open else []
        if issue.is_pull_request:  # it never closes, so only what keeps its cases from running or passing matters
            moot = (Reason.NO_ENVIRONMENT, Status.NEVER_FAILED)
            obstacles = [obstacle for obstacle in obstacles if obstacle.reason not in moot]
        blockers = self._blockers(obstacles)
        blockers = flag_closed_upstream(issue, blockers) + blockers
        if list(map(str, blockers)) != list(map(str, issue.blockers.all())):
            issue.blockers.all().delete()
            Blocker.objects.bulk_create(blockers)

    def _blockers(self, obstacles: Sequence[Obstacle]) -> list[Blocker]:
        cases, reviews = self.cases, self.case_reviews
        return [blocker_for(o, self.issue, cases.get(o.case), reviews.get((o.case, o.environment))) for o in obstacles]


class Regression(NamedTuple):
    """Why a closed issue must reopen."""

    cause: str  # for when no revision can be named
    broken: Span | None = None
    run: Run | None = None


def _find_regression(issue: Issue, required: Sequence[CaseReview]) -> Regression | None:
    if failing := [each for each in required if has_regressed(each.assessment) and _is_new_failure(issue, each)]:
        cause = "it fails again, though a changed test hides that" if failing[0].facts.hidden else "it fails again"
        return Regression(cause, _earliest_break(failing), failing[0].run)
    for review in required:
        if regression := _in_a_final_release(issue, review):
            return regression
    for review in required:
        if _added_after_closing(issue, review.case) and _fails_otherwise(review):
            return Regression(f"{review.case} was added, and fails", None, review.run)
    if issue.resolution != Issue.Resolution.FIXED:
        return None
    for review in required:
        if _fails_gravely(review):
            return Regression("it fails in another way", _since_last_pass(review), review.run)
    is_unproven = any(review.assessment.status is Status.UNPROVEN for review in required)
    if issue.fixed_by and issue.fixed_by.position is None and is_unproven:
        cause = f"the fix, {issue.fixed_by}, has left the branch, and the test may have been loosened instead"
        return Regression(cause)
    return None


def _in_a_final_release(issue: Issue, review: CaseReview) -> Regression | None:
    """The newest pre-release passes, but a release has failed since the close, and failed again."""
    final, broken = review.assessment.failing_final, review.assessment.broken
    if final is None or review.assessment.wanted or review.assessment.behind:
        return None
    failures = [
        run for run in review.runs if run.position == final and (run.meaning is Meaning.BUG or run.failure & GRAVE)
    ]
    if len(failures) < 2 or (issue.closed_at and failures[0].created_at < issue.closed_at):
        return None
    if issue.resolution != Issue.Resolution.FIXED and not (review.evidence.bad and _is_new_failure(issue, review)):
        return None
    cause = f"it fails on the release {review.branch.at(final)}"
    return Regression(cause, broken if broken and broken.last <= final else None, Run.objects.get(pk=failures[-1].id))


def _untestable_new_case(issue: Issue, cases: Iterable[Case]) -> Case | None:
    """A case that came after the issue closed, and that no run is going to bring to light."""
    if issue.is_pull_request:
        return None
    added = (case for case in cases if _added_after_closing(issue, case) and not case.waived)
    return next((case for case in added if not (issue.is_tested and case.is_runnable)), None)


def _earliest_break(reviews: Sequence[CaseReview]) -> Span | None:
    return min((review.assessment.broken for review in reviews if review.assessment.broken), default=None)


def _added_after_closing(issue: Issue, case: Case) -> bool:
    return issue.closed_at is not None and case.added_at > issue.closed_at


def _is_new_failure(issue: Issue, review: CaseReview) -> bool:
    """A person who closed an issue while it failed knew of that failure, so it is no reason to reopen."""
    is_fixed = issue.resolution == Issue.Resolution.FIXED
    if is_fixed or issue.closed_at is None or _added_after_closing(issue, review.case):
        return True
    _, first_bad = latest_stretch(review.evidence)
    failures = (run for run in review.runs if run.meaning is Meaning.BUG and run.position >= first_bad)
    return all(failure.created_at > issue.closed_at for failure in failures)


def _fails_otherwise(review: CaseReview) -> bool:
    assessment = review.assessment
    return assessment.status is Status.FAILING_DIFFERENTLY and not assessment.wanted and not assessment.behind


def _fails_gravely(review: CaseReview) -> bool:
    """An exception or a time-out may be the machine's. A crash or a wrong result, seen twice, is the code's."""
    grave = [run for run in review.runs if run.position == review.assessment.head and run.failure & GRAVE]
    return _fails_otherwise(review) and len(grave) > 1


def _since_last_pass(review: CaseReview) -> Span | None:
    failed = [run.position for run in review.runs if run.failure & GRAVE]
    passed = {run.position for run in review.runs if run.meaning is Meaning.PASS}
    good = max(passed.difference(failed), default=None)
    later = [position for position in failed if good is not None and position > good]
    return Span(good + 1, min(later)) if later and good is not None else None
