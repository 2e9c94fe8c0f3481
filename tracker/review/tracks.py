"""A track is one case on one environment: its runs, and what the policy makes of them."""

from collections.abc import Sequence, Set
from dataclasses import replace
from functools import cached_property, partial

from tracker.models import Case, Environment, Revision, Run
from tracker.policy import reading, rigour
from tracker.policy.closing import Trial
from tracker.policy.crossing import assess
from tracker.policy.evidence import Seen
from tracker.policy.terms import PASSING, Purpose, Status
from tracker.review.branch import Branch
from tracker.review.runs import Sighting, bug_of
from tracker.review.versions import Versions


class Track:
    run: Run | None = None  # of `telling`; fetched for all tracks at once

    def __init__(self, environment: Environment, branch: Branch, versions: Versions, *, search: bool) -> None:
        self.case, self.environment, self.branch, self.versions = versions.case, environment, branch, versions
        setting = branch.setting(self.case, environment.pk, search=search, outrun=self._is_outrun())
        reverts_of = partial(branch.reverts_of, tested=versions.own_evidence.positions)
        self.assessment = assess(versions.runs(), replace(setting, reverts_of=reverts_of))
        # The runs that the verdict rests on.
        view = versions.view(self.assessment.test) if self.assessment.test else None
        self.sightings, self.evidence = view or (versions.own, versions.own_evidence)

    def __str__(self) -> str:
        return f"{self.case} on {self.environment}"

    @property
    def head(self) -> Revision | None:
        return None if self.assessment.head is None else self.branch.at(self.assessment.head)

    @cached_property
    def telling(self) -> Sighting | None:
        """The run that best shows how things are at the head."""
        head, status = self.assessment.head, self.assessment.status
        there = [sighting for sighting in self.sightings if head is None or sighting.position == head]
        if status in PASSING and not (there and there[-1].seen is Seen.PASS):  # the old test was not run so far on
            there = [sighting for sighting in self.versions.own if sighting.position == head]
        failing = {Status.FAILING: Seen.BUG, Status.FAILING_DIFFERENTLY: Seen.OTHER_FAILURE}.get(status)
        failures = [sighting for sighting in there if sighting.seen is failing]
        return (failures or there)[-1] if there else None

    @property
    def stalled_on(self) -> int | None:
        """The position that must give evidence, and has given none."""
        assessment, tip = self.assessment, self.branch.tip
        if assessment.tip_run or tip is None:
            return None
        if assessment.status is Status.NO_CONTROL:
            return assessment.control
        there = [evidence.tallies.get(tip) for evidence in (self.versions.own_evidence, self.evidence)]
        return tip if not there[0] or any(tally and tally.latest is Seen.INCONCLUSIVE for tally in there) else None

    @cached_property
    def trial(self) -> Trial:
        failed_at = [s.position for s in self.sightings if s.seen is Seen.BUG or (s.failure and not s.crossed)]
        return Trial(
            self.environment.pk,
            self.assessment,
            has_failed=bool(self.evidence.bad or self.versions.own_evidence.bad),
            served=self.environment.pk not in self.branch.unserved,
            fails_for_real=self.telling is not None and bool(self.telling.failure - reading.SETUP_ERRORS),
            newest_failure=max((at for at in failed_at if not self._recovered(at)), default=-1),
            depends_on_tolerance=self._depends_on_tolerance(),
            hidden=self.assessment.status is Status.FAILING and self.assessment.test is not None,
        )

    def _recovered(self, position: int) -> bool:
        """Some other failure, such as a time-out on a busy machine, after which the same revision passed."""
        tally = self.evidence.at(position)
        return not tally.failures and tally.latest is Seen.PASS

    def _depends_on_tolerance(self) -> bool:
        case, run = self.case, self.run
        if case.first_tolerance is None or run is None or self.assessment.status not in PASSING:
            return False
        if case.first_tolerance == [case.rtol, case.atol]:
            return False
        if None in case.first_tolerance or case.rtol is None or case.atol is None:
            return True
        # A run's figures are those of its worst output, so they speak for the others only if there are none.
        alone = len(run.outputs) == 1
        passes = [s.id for s in self.sightings if s.seen is Seen.PASS and s.position == self.assessment.head]
        measured = Run.objects.filter(pk__in=[run.pk, *passes]).values_list("tolerance_used", "max_abs_diff")
        rtol, atol = case.first_tolerance
        figures = measured if alone else [(None, None)]
        return not all(rigour.passes_at((rtol, atol), (case.rtol, case.atol), *each) for each in figures)

    def _is_outrun(self) -> bool:
        """Whether the next revision had already arrived when the head's result came in."""
        head = self.versions.own_evidence.head
        if head is None or head == self.branch.tip:
            return False
        first = next(sighting for sighting in self.versions.own if sighting.position == head)
        return first.purpose == Purpose.HEAD and self.branch.at(head + 1).seen_at < first.created_at


def tracks_of(
    case: Case, environments: Sequence[Environment], chosen: Set[int], branch: Branch, sightings: Sequence[Sighting]
) -> list[Track]:
    """`chosen` are the environments that a person requires, if any."""
    if not case.is_runnable or branch.tip is None:
        return []
    bug = bug_of(case, [sighting for sighting in sightings if sighting.epoch == case.epoch])
    versions = {
        environment: Versions(branch, case, [s for s in sightings if s.environment == environment.pk], bug)
        for environment in environments
    }
    counted = [environment for environment in environments if not chosen or environment.pk in chosen]
    found = (s for each in counted for s in versions[each].current if reading.is_the_bug(s.failure, bug))
    searched = [] if any(found) else counted
    return [Track(each, branch, versions[each], search=each in searched) for each in environments]
