"""One review of one issue, in one transaction."""

from collections import defaultdict
from collections.abc import Sequence

from django.db import transaction

from tracker import lifecycle
from tracker.experiments.ordering import order_experiments
from tracker.github.history import flag_closed_upstream
from tracker.listing.summaries import store_summary
from tracker.models import Blocker, Case, Event, Issue, Job, Run, Standing
from tracker.policy.closing import (
    CaseFacts,
    Decision,
    IssueFacts,
    Obstacle,
    Reason,
    decide,
    last_fix,
    required_trials,
)
from tracker.policy.terms import Purpose, Span, Status
from tracker.review.blockers import blocker_for
from tracker.review.branch import Branch, ChangesUnread, branch_of
from tracker.review.closed import earliest_break, find_newcomer, find_relapse
from tracker.review.planning import plan
from tracker.review.redundancy import store_redundancy
from tracker.review.references import advance_references
from tracker.review.runs import read_sightings
from tracker.review.standings import Stored, read_standings, stands_as_before, store_standings
from tracker.review.tracks import Track, tracks_of
from tracker.revisions.sync import read_changes


def review_issue(issue_id: int, schedule: bool = True) -> None:
    """Without `schedule` no job is made, and the issue stays marked for a review that makes them."""
    while True:
        try:
            with transaction.atomic():
                issues = Issue.objects.select_for_update(no_key=True, of=["self"]).select_related("project")
                if issue := issues.filter(pk=issue_id).first():
                    Review(issue).carry_out(schedule)
                return
        except ChangesUnread as unread:
            read_changes(unread.project, unread.positions)


class Review:
    def __init__(self, issue: Issue) -> None:
        self.issue = issue
        self.branch: Branch = branch_of(issue)
        self.cases = issue.cases.select_related("reproducer", "known_bad").in_bulk()
        self.tracks: dict[tuple[int | None, int | None], Track] = {}

    def carry_out(self, schedule: bool) -> None:
        issue = self.issue
        issue.needs_review = not schedule
        if newcomer := find_newcomer(issue, self.cases.values()):
            lifecycle.reopen_for_case(issue, newcomer)
        if issue.is_tested:
            advance_references(issue, self.cases.values())
            self._weigh_and_act(schedule)
        else:
            Job.objects.filter(case__issue=issue, lease=None).exclude(purpose=Purpose.REQUESTED).delete()
            Standing.objects.filter(case__issue=issue).update(stalled_on=None)
            issue.blockers.all().delete()
            store_summary(issue)
        issue.save()

    def doubts(self) -> list[Blocker]:
        """What would keep a closed issue from closing now, but for one more control. Changes nothing."""
        decision = decide(self._read_facts(whole=True))
        return [] if decision.closing_runs else self._blockers(decision.obstacles)

    def _weigh_and_act(self, schedule: bool) -> None:
        issue = self.issue
        stored = read_standings(issue)
        whole, issue.needs_whole_review = issue.needs_whole_review, False
        facts = self._read_facts(whole=whole)
        if not whole and not self._is_uneventful(facts, stored):
            whole, facts = True, self._read_facts(whole=True)
        required, decision = self._required(facts), decide(facts)
        changed = store_standings(stored, list(self.tracks.values()), set(required))
        store_redundancy(self.tracks.values())
        if issue.is_open:
            self._name_break(required)
            if decision.fixed:
                self._set_fix(decision.fixed)
                issue.streak = min(track.assessment.streak for track in required if track.assessment.fixed)
                lifecycle.close_as_fixed(issue, sorted({track.environment.name for track in required}))
        else:
            self._watch_closed(required)
        changed |= self._store_blockers(decision)
        if whole or changed:
            store_summary(issue)
        if schedule:
            closing = {self.tracks[case, trial.environment] for case, trial in decision.closing_runs if issue.is_open}
            plan(issue, list(self.tracks.values()), closing)
            order_experiments(issue, self.tracks.values())

    def _is_uneventful(self, facts: IssueFacts, stored: Stored) -> bool:
        """Part of the history is trusted to say only that there is nothing to do but test the tip."""
        if any(track.assessment.wanted or not stands_as_before(track, stored) for track in self.tracks.values()):
            return False
        if not self.issue.is_open:
            return find_relapse(self.issue, self._required(facts)) is None
        decision = decide(facts)
        return not decision.fixed and not decision.closing_runs

    def _required(self, facts: IssueFacts) -> list[Track]:
        cases = [case for case in facts.cases if not case.waived]
        return [self.tracks[case.id, trial.environment] for case in cases for trial in required_trials(case)]

    def _read_facts(self, *, whole: bool) -> IssueFacts:
        issue = self.issue
        self.branch.probing = whole
        environments = list(issue.project.environments.filter(retired=False))
        sightings = read_sightings(issue, self.branch, whole=whole)
        issue.evidence_at = max(
            (
                sighting.created_at
                for pk, case in self.cases.items()
                for sighting in sightings[pk]
                if sighting.epoch == case.epoch and sighting.outcome != "inconclusive"
            ),
            default=None,
        )
        chosen = _chosen_environments(issue)
        by_case = {
            pk: tracks_of(case, environments, chosen[pk], self.branch, sightings[pk]) for pk, case in self.cases.items()
        }
        self.tracks = {(pk, track.environment.pk): track for pk, tracks in by_case.items() for track in tracks}
        runs = Run.objects.defer(*Run.BULKY).in_bulk([t.telling.id for t in self.tracks.values() if t.telling])
        for track in self.tracks.values():
            track.run = runs[track.telling.id] if track.telling else None
        cases = [
            CaseFacts(
                pk,
                [track.trial for track in by_case[pk]],
                has_reproducer=case.reproducer_id is not None,
                approved=case.approved,
                has_reference=not (case.reproducer and case.reproducer.needs_reference),
                waived=case.waived,
                required=chosen[pk],
            )
            for pk, case in self.cases.items()
        ]
        return IssueFacts(cases, issue.is_pull_request, issue.held, issue.reopened_by_person)

    def _watch_closed(self, required: Sequence[Track]) -> None:
        issue = self.issue
        if relapse := find_relapse(issue, required):
            self._set_break(relapse.broken)
            lifecycle.reopen_as_regressed(issue, relapse.run, relapse.cause)
        elif all(track.assessment.status in (Status.FIXED, Status.NEVER_FAILED) for track in required):
            self._name_break(required)
            # History may have been rewritten under the fix.
            fix = last_fix([track.trial for track in required])
            if fix and issue.resolution == Issue.Resolution.FIXED:
                self._set_fix(fix)

    def _name_break(self, required: Sequence[Track]) -> None:
        issue = self.issue
        if issue.broken_by and issue.broken_by.position is None:
            self._set_break(None)
        failing = [track for track in required if track.assessment.status is Status.FAILING]
        candidates = failing or [track for track in required if track.assessment.status is Status.FIXED]
        span = earliest_break(candidates)
        if span is None or any(track.assessment.wanted for track in candidates):
            return
        before = issue.broken_text
        self._set_break(span)
        if issue.broken_text != before:
            issue.events.create(
                kind=Event.Kind.BISECTED, text=f"Broken by {issue.broken_text}", revision=issue.broken_by
            )

    def _set_fix(self, span: Span) -> None:
        self.issue.fixed_from, self.issue.fixed_by = map(self.branch.at, span)

    def _set_break(self, span: Span | None) -> None:
        self.issue.broken_from, self.issue.broken_by = map(self.branch.at, span) if span else (None, None)

    def _store_blockers(self, decision: Decision) -> bool:
        """Whether they changed."""
        issue = self.issue
        obstacles = decision.obstacles if issue.is_open else []
        if issue.is_pull_request:  # it never closes, so only what keeps its cases from running or passing matters
            moot = (Reason.NO_ENVIRONMENT, Status.NEVER_FAILED)
            obstacles = [obstacle for obstacle in obstacles if obstacle.reason not in moot]
        blockers = self._blockers(obstacles)
        blockers = flag_closed_upstream(issue, blockers) + blockers
        if list(map(str, blockers)) == list(map(str, issue.blockers.all())):
            return False
        issue.blockers.all().delete()
        Blocker.objects.bulk_create(blockers)
        return True

    def _blockers(self, obstacles: Sequence[Obstacle]) -> list[Blocker]:
        cases, tracks = self.cases, self.tracks
        return [blocker_for(o, self.issue, cases.get(o.case), tracks.get((o.case, o.environment))) for o in obstacles]


def _chosen_environments(issue: Issue) -> dict[int, set[int]]:
    rows = Case.required_environments.through.objects.filter(case__issue=issue, environment__retired=False)
    chosen = defaultdict(set)
    for case, environment in rows.values_list("case", "environment"):
        chosen[case].add(environment)
    return chosen
