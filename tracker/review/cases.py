"""The part of a review that is about one case on one environment: its runs, and what the policy makes of them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from dataclasses import replace
from functools import cached_property, partial
from operator import attrgetter

from django.db.models.functions import Coalesce

from tracker.models import Case, Environment, Issue, Project, Revision, Run
from tracker.models.runs import FIGURES
from tracker.policy import releases
from tracker.policy.closing import CaseFacts, EnvironmentFacts, IssueFacts
from tracker.policy.crossing import assess
from tracker.policy.evidence import SETUP_ERRORS, Meaning, is_the_bug
from tracker.policy.progress import Progress, progress
from tracker.policy.tolerance import Tolerance, would_pass
from tracker.policy.types import PASSING, Purpose, Status, Want
from tracker.review.branch import Branch
from tracker.review.own_reference import OwnReference
from tracker.review.runs import RunFacts, bug_of, find_redundant
from tracker.review.versions import Versions
from workers.protocol import FAILURES, Figures, Outcome

MOST_IDS = 5000  # in one statement


class CaseReview:
    run: Run | None = None  # the stored row of `head_run`, which `fetch_head_runs` sets

    def __init__(self, environment: Environment, branch: Branch, versions: Versions, *, search: bool) -> None:
        self.case, self.environment, self.branch, self.versions = versions.case, environment, branch, versions
        self.context = context = branch.context(self.case, environment.pk, search=search, outrun=self._is_outrun())
        reverts_of = partial(branch.reverts_of, tested=versions.own_evidence.positions)
        self.assessment = assess(versions.evidence_by_test(), replace(context, reverts_of=reverts_of))
        # The runs that the verdict rests on.
        of_test = versions.of_test(self.assessment.test) if self.assessment.test else None
        self.runs, self.evidence = of_test or (versions.own, versions.own_evidence)

    @property
    def name(self) -> str:
        return f"{self.case} on {self.environment}"

    @property
    def head(self) -> Revision | None:
        return None if self.assessment.head is None else self.branch.at(self.assessment.head)

    @cached_property
    def head_run(self) -> RunFacts | None:
        """The run that best shows how things are at the head."""
        head, status = self.assessment.head, self.assessment.status
        there = [run for run in self.runs if head is None or run.position == head]
        if head is None:  # the runs for a chart come last, and go back in time
            there = [run for run in there if run.purpose != Purpose.HISTORY] or there
        # An old test that decides may not have run as far as the head.
        if status in PASSING and not (there and there[-1].meaning is Meaning.PASS):
            there = [run for run in self.versions.own if run.position == head]
        failing = {Status.FAILING: Meaning.BUG, Status.FAILING_DIFFERENTLY: Meaning.OTHER_FAILURE}.get(status)
        failures = [run for run in there if run.meaning is failing]
        return (failures or there)[-1] if there else None

    @property
    def stalled_on(self) -> int | None:
        """The position that must give evidence, and has given none."""
        assessment, tip = self.assessment, self.branch.tip
        if assessment.tip_run or tip is None:
            return None
        if assessment.status is Status.NO_CONTROL:
            return None if assessment.control in self.context.withdrawn else assessment.control
        there = [evidence.tallies.get(tip) for evidence in (self.versions.own_evidence, self.evidence)]
        if not there[0] or any(tally and tally.latest is Meaning.INCONCLUSIVE for tally in there):
            return None if tip in self.context.withdrawn else tip
        return (
            releases.untried_final(self.versions.own_evidence, self.context) if assessment.status in PASSING else None
        )

    def progress_at(self, want: Want) -> Progress | None:
        of_test = self.versions.of_test(want.test) if want.test else None
        return progress(of_test[1] if of_test else self.versions.own_evidence, self.context, want)

    @cached_property
    def facts(self) -> EnvironmentFacts:
        failed_at = [
            run.position for run in self.runs if run.meaning is Meaning.BUG or (run.failure and not run.crossed)
        ]
        return EnvironmentFacts(
            self.environment.pk,
            self.assessment,
            has_failed=bool(self.evidence.bad or self.versions.own_evidence.bad),
            served=self.environment.pk not in self.branch.unserved,
            fails_for_real=self.head_run is not None and bool(self.head_run.failure - SETUP_ERRORS),
            newest_failure=max((at for at in failed_at if not self._recovered(at)), default=-1),
            depends_on_tolerance=self._depends_on_tolerance(),
            own_reference=self.own_reference.casts_doubt,
            awaits_reference_check=self.own_reference.awaits_check,
            hidden=self.assessment.status is Status.FAILING and self.assessment.test is not None,
            failure_dropped=self.dropped_failure is not None,
        )

    @cached_property
    def dropped_failure(self) -> Revision | None:
        """The newest pre-release off the history, if it failed and is newer than the fix, which so cannot mend it.

        To delete a pre-release, or to stop following it, takes nothing out of the code as a force-push does.
        """
        fix, branch = self.assessment.fixed, self.branch
        if not (fix and branch.issue.is_open and branch.project.kind == Project.Kind.PYPI):
            return None
        fixed_by = branch.at(fix.last)
        runs = self.case.runs.filter(environment=self.environment, voided=False, revision__position=None)
        since_fix = runs.alias(came=Coalesce("revision__dated", "revision__seen_at")).filter(
            came__gt=fixed_by.dated or fixed_by.seen_at, outcome__in=[Outcome.PASS, *FAILURES]
        )
        newest = since_fix.select_related("revision").defer(*Run.BULKY).order_by("-came", "-pk").first()
        return newest.revision if newest and newest.outcome in FAILURES and newest.revision.is_pre_release else None

    def redundant_ids(self) -> set[int]:
        """The runs that the next routine review may skip."""
        versions, redundant = self.versions, set[int]()
        for series in (versions.own, versions.crossed, versions.of_originals):
            redundant.update(find_redundant(series, self.assessment.streak_needed))
            # A routine review finds the newest of a series only if it is the status's run.
            newest = max(series, key=attrgetter("position"), default=None)
            if newest and not (self.head_run and self.head_run.id == newest.id):
                redundant.discard(newest.id)
        last_crossed = max((run.position for run in versions.crossed), default=None)
        needed = {last_crossed, *self.context.finals}
        return redundant - {run.id for run in versions.own if run.position in needed}

    def _recovered(self, position: int) -> bool:
        """Some other failure, such as a time-out on a busy machine, after which the same revision passed."""
        tally = self.evidence.at(position)
        return not tally.failures and tally.latest is Meaning.PASS

    def _depends_on_tolerance(self) -> bool:
        """Whether the passes at the head may be owed to a tolerance that a person has changed."""
        case, run, head = self.case, self.run, self.assessment.head
        if case.first_tolerance is None or run is None or self.assessment.status not in PASSING:
            return False
        # A tolerance in between counts too if the case failed it. Another reproducer is run again instead.
        failed = (each for each in self.versions.earlier_failures if each.reproducer_id == case.reproducer_id)
        earlier, now = [Tolerance(*case.first_tolerance), *map(Tolerance.of, failed)], Tolerance.of(case)
        all_floats = bool(run.outputs) and all("float" in output.get("dtype", "") for output in run.outputs)
        passes = [each.id for each in self.runs if each.meaning is Meaning.PASS and each.position == head]
        # A run's figures are those of its worst output, so they speak for the others only if there are none.
        measured = Run.objects.filter(pk__in=[run.pk, *passes]).values(*FIGURES) if len(run.outputs) == 1 else [{}]
        return not all(would_pass(then, now, Figures(**each), all_floats) for each in measured for then in earlier)

    @cached_property
    def own_reference(self) -> OwnReference:
        return OwnReference(self.case, self.environment, self.branch, self.evidence, self.assessment)

    def _is_outrun(self) -> bool:
        """Whether the next revision had already arrived when the head's result came in."""
        head = self.versions.own_evidence.head
        if head is None or head == self.branch.tip:
            return False
        first = next(run for run in self.versions.own if run.position == head)
        return first.purpose == Purpose.HEAD and self.branch.at(head + 1).seen_at < first.created_at


def review_case(
    case: Case, environments: Sequence[Environment], chosen: Set[int], branch: Branch, runs: Sequence[RunFacts]
) -> list[CaseReview]:
    """One for each environment. `chosen` are the environments that a person requires, if any."""
    if not case.is_runnable or branch.tip is None:
        return []
    bug = bug_of(case, [run for run in runs if run.epoch == case.epoch])
    versions = {
        environment: Versions(branch, case, [run for run in runs if run.environment == environment.pk], bug)
        for environment in environments
    }
    # Until the bug has shown somewhere, each environment that counts is searched for a revision that fails.
    counted = [environment for environment in environments if not chosen or environment.pk in chosen]
    found = (run for each in counted for run in versions[each].current if is_the_bug(run.failure, bug))
    searched = [] if any(found) else counted
    return [CaseReview(each, branch, versions[each], search=each in searched) for each in environments]


def chosen_environments(issues: Sequence[Issue]) -> dict[int, set[int]]:
    """By case, those that a person requires."""
    rows = Case.required_environments.through.objects.filter(case__issue__in=issues, environment__retired=False)
    chosen = defaultdict(set)
    for case, environment in rows.values_list("case", "environment"):
        chosen[case].add(environment)
    return chosen


def issue_facts(
    issue: Issue, cases: Iterable[Case], reviews: Mapping[int, Sequence[CaseReview]], chosen: Mapping[int, set[int]]
) -> IssueFacts:
    """What `decide` takes. `reviews` and `chosen` are by case."""
    facts = [
        CaseFacts(
            case.pk,
            [review.facts for review in reviews[case.pk]],
            has_reproducer=case.reproducer_id is not None,
            approved=case.approved,
            has_reference=not (case.reproducer and case.reproducer.needs_reference),
            waived=case.waived,
            required=chosen[case.pk],
        )
        for case in cases
    ]
    return IssueFacts(facts, issue.is_pull_request, issue.held, issue.reopened_by_person)


def fetch_head_runs(reviews: Collection[CaseReview]) -> None:
    """Give each its `run`, with one query for all."""
    rows = Run.objects.defer(*Run.BULKY).in_bulk([review.head_run.id for review in reviews if review.head_run])
    for review in reviews:
        review.run = rows[review.head_run.id] if review.head_run else None


def store_redundancy(reviews: Iterable[CaseReview]) -> None:
    changed: dict[bool, list[int]] = {True: [], False: []}
    for review in reviews:
        redundant = review.redundant_ids()
        for run in (*review.versions.current, *review.versions.of_originals):
            if run.redundant != (run.id in redundant):
                changed[not run.redundant].append(run.id)
    for value, ids in changed.items():
        set_redundant(ids, redundant=value)


def set_redundant(ids: Sequence[int], *, redundant: bool) -> None:
    for start in range(0, len(ids), MOST_IDS):
        Run.objects.filter(pk__in=ids[start : start + MOST_IDS]).update(redundant=redundant)
