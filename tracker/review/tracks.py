"""A track is one case on one environment: its runs, and what the policy makes of them."""

from collections.abc import Sequence, Set
from dataclasses import dataclass
from functools import cached_property

from tracker.models import Case, Environment, Project, Revision, Run
from tracker.policy import loosening, reading, rigour
from tracker.policy.assessment import assess
from tracker.policy.closing import Trial
from tracker.policy.evidence import Evidence, Seen
from tracker.policy.terms import PASSING, Assessment, Purpose, Span, Status
from tracker.review.branch import Branch
from tracker.review.runs import Sighting, bug_of, weigh
from workers.protocol import ReproducerKind


class ChangesUnread(Exception):
    """The files that a fix changed are needed. Git must be asked, which no transaction should wait for."""

    def __init__(self, project: Project, span: Span) -> None:
        self.project, self.span = project, span


@dataclass(eq=False)
class Track:
    case: Case
    environment: Environment
    branch: Branch
    sightings: Sequence[Sighting]
    evidence: Evidence
    assessment: Assessment

    def __str__(self) -> str:
        return f"{self.case} on {self.environment}"

    @property
    def head(self) -> Revision | None:
        return None if self.assessment.head is None else self.branch.at(self.assessment.head)

    @cached_property
    def telling(self) -> Sighting | None:
        """The run that best shows how things are at the head."""
        head = self.assessment.head
        there = [sighting for sighting in self.sightings if head is None or sighting.position == head]
        failing = {Status.FAILING: Seen.BUG, Status.FAILING_DIFFERENTLY: Seen.OTHER_FAILURE}.get(self.assessment.status)
        failures = [sighting for sighting in there if sighting.seen is failing]
        return (failures or there)[-1] if there else None

    run: Run | None = None  # of `telling`; fetched for all tracks at once

    @property
    def stalled_on(self) -> int | None:
        """The position that must give evidence, and has given none."""
        assessment, tip = self.assessment, self.branch.tip
        if assessment.tip_run or tip is None:
            return None
        if assessment.status is Status.NO_CONTROL:
            return assessment.control
        return tip if self.evidence.at(tip).latest is Seen.INCONCLUSIVE else None

    @cached_property
    def trial(self) -> Trial:
        failed_at = [sighting.position for sighting in self.sightings if sighting.failure]
        return Trial(
            self.environment.pk,
            self.assessment,
            has_failed=bool(self.evidence.bad),
            served=self.environment.pk not in self.branch.unserved,
            fails_for_real=self.telling is not None and bool(self.telling.failure - reading.SETUP_ERRORS),
            newest_failure=max((at for at in failed_at if not self._recovered(at)), default=-1),
            depends_on_tolerance=self._depends_on_tolerance(),
            doubt=self._doubt(),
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
        figures = (
            Run.objects.filter(pk__in=passes).values_list("tolerance_used", "max_abs_diff") if alone else [(None, None)]
        )
        rtol, atol = case.first_tolerance
        return not all(rigour.passes_at((rtol, atol), (case.rtol, case.atol), *each) for each in figures)

    def _doubt(self) -> str:
        project, reproducer, fixed = self.branch.project, self.case.reproducer, self.assessment.fixed
        if not fixed or not reproducer or reproducer.kind == ReproducerKind.ONNX or project.kind != Project.Kind.GIT:
            return ""
        commits = list(project.revisions.filter(position__range=fixed).values_list("changed_files", flat=True))
        if None in commits:
            raise ChangesUnread(project, fixed)
        return loosening.doubt([paths or [] for paths in commits], project.test_paths, reproducer.command)


def tracks_of(
    case: Case, environments: Sequence[Environment], chosen: Set[int], branch: Branch, sightings: Sequence[Sighting]
) -> list[Track]:
    """`chosen` are the environments that a person requires, if any."""
    if not case.is_runnable or branch.tip is None:
        return []
    bug = bug_of(case, sightings)
    own = {environment: [s for s in sightings if s.environment == environment.pk] for environment in environments}
    evidence = {environment: weigh(case, own[environment], bug) for environment in environments}
    counted = [environment for environment in environments if not chosen or environment.pk in chosen]
    searched = [] if any(evidence[environment].bad for environment in counted) else counted
    tracks = []
    for environment, weighed in evidence.items():
        outrun = _is_outrun(branch, weighed, own[environment])
        setting = branch.setting(case, environment.pk, search=environment in searched, outrun=outrun)
        tracks.append(Track(case, environment, branch, own[environment], weighed, assess(weighed, setting)))
    return tracks


def _is_outrun(branch: Branch, evidence: Evidence, sightings: Sequence[Sighting]) -> bool:
    """Whether the next revision had already arrived when the head's result came in."""
    if evidence.head is None or evidence.head == branch.tip:
        return False
    first = next(sighting for sighting in sightings if sighting.position == evidence.head)
    return first.purpose == Purpose.HEAD and branch.at(evidence.head + 1).seen_at < first.created_at
