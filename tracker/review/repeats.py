"""Following the branch for settled issues, many at a time and without reading their history.

A push only queues their runs on the tip, and a result that repeats the one before it only moves its case's head. This
never changes a status or a state. Any other result unsettles the issue, and leaves it marked for a review.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache, cached_property
from operator import attrgetter

from django.db.models import F

from tracker.jobs.queue import new_job
from tracker.models import Blocker, Build, Case, CaseStatus, Issue, Run
from tracker.models.fields import insert_all
from tracker.models.runs import worst_diff
from tracker.models.signals import failures_repeated
from tracker.policy.closing import EnvironmentFacts, decide
from tracker.policy.evidence import Evidence, why_never_the_bug
from tracker.policy.trend import Error, trend
from tracker.policy.types import Assessment, Purpose, Span, Status, Want
from tracker.review.blockers import CLOSED_UPSTREAM, blocker_for
from tracker.review.branch import Branch, ChangesUnread
from tracker.review.cases import CaseReview, chosen_environments, issue_facts, set_redundant
from tracker.review.planning import lacking_a_tip_job, pending_jobs, runs_on_each_release
from tracker.review.runs import error_of
from tracker.review.settled import newest_run
from tracker.review.statuses import write_statuses
from tracker.review.summaries import store_summaries

UNREAD = (*Run.BULKY, "changed_tests")


class SettledCase(CaseReview):
    """Stands in for the review of a steady case, with only its stored status and the runs that came since."""

    run: Run

    def __init__(self, row: CaseStatus, branch: Branch, run: Run, head: int, told: Error, fix: Span) -> None:
        self.row, self.case, self.environment, self.branch = row, row.case, row.environment, branch
        self.told, self.fix = told, fix  # the error that the history last told of, and the fix; either may be blank
        self.evidence = Evidence()  # which is not flaky
        self.has_moved = False
        self.redundant: list[int] = []
        self._stand_at(run, head)

    def take(self, run: Run, position: int) -> None:
        self.has_moved, self.row.run_id = True, run.pk
        if self.row.repeats_to_keep:
            self.row.repeats_to_keep -= 1
        else:
            self.redundant.append(run.pk)
        self._stand_at(run, position)

    def _stand_at(self, run: Run, head: int) -> None:
        self.run, self.position, self.assessment = run, head, Assessment(Status(self.row.status), head)
        if (tip := self.branch.tip) is not None and head < tip:
            self.assessment.tip_run = Want(Purpose.HEAD, tip)
            self.assessment.behind = not self.branch.at(head + 1).seen_at < run.created_at  # unless it is outrun

    @cached_property
    def facts(self) -> EnvironmentFacts:
        served = self.environment.pk not in self.branch.unserved
        return EnvironmentFacts(self.environment.pk, self.assessment, has_failed=self.row.reproduced, served=served)


class Repeats:
    """For settled issues of one project, whose locks the caller holds."""

    def __init__(self, issues: Sequence[Issue]) -> None:
        self.issues = {issue.pk: issue for issue in issues}
        self.branch = Branch(issues[0])
        self.cases = Case.objects.filter(issue__in=issues).select_related("reproducer").defer("reported").in_bulk()
        self.settled: dict[tuple[int | None, int | None], SettledCase] = {}  # by case and environment
        self._may_revert = cache(self._may_revert_uncached)

    def take_in(self) -> None:
        self._read_statuses()
        doubted = self._take_new_runs() | self._with_a_broken_tip()
        Issue.objects.filter(pk__in=doubted).update(settled_under="")
        issues = [issue for pk, issue in self.issues.items() if pk not in doubted]
        settled = [each for each in self.settled.values() if each.case.issue_id not in doubted]
        moved = [each for each in settled if each.has_moved]
        write_statuses([each.row for each in moved])
        set_redundant([pk for each in moved for pk in each.redundant], redundant=True)
        self._queue_tip_runs(issues, settled)
        changed = self._store_blockers([issue for issue in issues if issue.is_open], settled)
        changed.update(each.case.issue_id for each in moved)
        outdated = [issue for issue in issues if issue.pk in changed]
        store_summaries(outdated)
        Issue.objects.bulk_update(outdated, ["evidence_at"])
        Issue.objects.filter(pk__in=[each.pk for each in issues]).update(
            needs_review=False, settled_at_run=newest_run()
        )
        failures_repeated.send(Run, failures=[(each.case, each.run) for each in moved if each.run.failed])

    def _read_statuses(self) -> None:
        rows = CaseStatus.objects.filter(case__issue__in=[each for each in self.issues.values() if each.is_tested])
        heads = Run.objects.filter(pk__in=rows.values("run")).defer(*UNREAD).in_bulk()
        environments = self.branch.project.environments.in_bulk()
        for row in rows.order_by("case", "environment").annotate(
            head=F("run__revision__position"),
            told_percent=F("told_run__mismatch_percent"),
            told_diff=worst_diff("told_run__"),
            told_snr=F("told_run__snr_db"),
            fix_begins=F("fixed_from__position"),
            fix_ends=F("fixed_by__position"),
        ):
            row.case, row.environment = self.cases[row.case_id], environments[row.environment_id]
            told, fix = Error(row.told_percent, row.told_diff, row.told_snr), Span(row.fix_begins, row.fix_ends)
            settled = SettledCase(row, self.branch, heads[row.run_id], row.head, told, fix)
            self.settled[row.case_id, row.environment_id] = settled

    def _take_new_runs(self) -> set[int]:
        """Returns the issues that have one which is no mere repeat."""
        doubted = set()
        oldest = min(issue.settled_at_run for issue in self.issues.values())  # a bound that the index can use
        runs = Run.objects.filter(case__issue__in=self.issues, pk__gt=oldest)
        runs = runs.filter(pk__gt=F("case__issue__settled_at_run")).defer(*UNREAD)
        for run in sorted(runs.annotate(position=F("revision__position")), key=attrgetter("pk")):
            issue = self.issues[self.cases[run.case_id].issue_id]
            settled = self.settled.get((run.case_id, run.environment_id))
            if settled and run.position is not None and self._is_repeat(settled, run, run.position):
                settled.take(run, run.position)
                issue.evidence_at = max(run.created_at, issue.evidence_at or run.created_at)
            else:
                doubted.add(issue.pk)
        return doubted

    def _is_repeat(self, settled: SettledCase, run: Run, position: int) -> bool:
        before, row = settled.run, settled.row
        if run.purpose != Purpose.HEAD or position <= settled.position or _result(run) != _result(before):
            return False
        if position > settled.position + 1 and runs_on_each_release(settled):
            return False
        if row.status == Status.FAILING:  # an error may also creep, by steps that are each too small to tell of
            return not (trend(error_of(before), error_of(run)) or trend(settled.told, error_of(run)))
        return row.status != Status.FIXED or not self._may_revert(settled.fix, settled.position, position)

    def _may_revert_uncached(self, fix: Span, *tested: int) -> bool:
        """Whether a commit that was passed over between two runs may have undone the fix."""
        try:
            return bool(self.branch.reverts_of(fix, tested))
        except ChangesUnread:
            return True

    def _with_a_broken_tip(self) -> set[int]:
        """The issues that must look for an older revision that builds."""
        failed = Build.objects.filter(revision=self.branch.project.tip, succeeded=False)
        broken = set(failed.values_list("environment", flat=True))
        return {each.case.issue_id for each in self.settled.values() if each.environment.pk in broken}

    def _queue_tip_runs(self, issues: Sequence[Issue], settled: Sequence[SettledCase]) -> None:
        if behind := [each for each in settled if each.assessment.tip_run]:
            jobs = [
                new_job(each.case, each.environment.pk, tip.pk, Purpose.HEAD, each.run.seconds)
                for each, tip in lacking_a_tip_job(behind, pending_jobs(issues))
            ]
            for job in jobs:
                job.created_at = job.rank
            insert_all(jobs)

    def _store_blockers(self, issues: Sequence[Issue], settled: Sequence[SettledCase]) -> set[int]:
        """Returns the issues whose blockers changed."""
        stored, cases, reviews = defaultdict(list), defaultdict(list), defaultdict(list)
        for blocker in Blocker.objects.filter(issue__in=issues):
            stored[blocker.issue_id].append(blocker)
        for case in self.cases.values():
            cases[case.issue_id].append(case)
        for each in settled:
            reviews[each.case.pk].append(each)
        chosen, changed = chosen_environments(issues), {}
        for issue in issues:
            blockers = [each for each in stored[issue.pk] if each.reason == CLOSED_UPSTREAM]
            for obstacle in decide(issue_facts(issue, cases[issue.pk], reviews, chosen)).obstacles:
                review = self.settled.get((obstacle.case, obstacle.environment))
                blockers.append(blocker_for(obstacle, issue, self.cases.get(obstacle.case), review))
            if list(map(str, blockers)) != list(map(str, stored[issue.pk])):
                changed[issue.pk] = blockers
        Blocker.objects.filter(issue__in=changed).delete()
        Blocker.objects.bulk_create((each for blockers in changed.values() for each in blockers), batch_size=1000)
        return set(changed)


def _result(run: Run) -> tuple[object, ...]:
    """All that the policy reads of a run, but for its figures."""
    test = run.epoch, run.crossed, run.tests_digest, run.voided
    return *test, run.outcome, run.signatures, run.checks, why_never_the_bug(run.reason)
