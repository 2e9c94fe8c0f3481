"""What the evidence says of an issue that is closed."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tracker.models import Case, Issue, Run
from tracker.policy.bisection import latest_stretch
from tracker.policy.closing import has_regressed
from tracker.policy.evidence import Seen
from tracker.policy.reading import GRAVE
from tracker.policy.terms import Span, Status
from tracker.review.tracks import Track


class Relapse(NamedTuple):
    cause: str  # for when no revision can be named
    broken: Span | None = None
    run: Run | None = None


def find_relapse(issue: Issue, required: Sequence[Track]) -> Relapse | None:
    if regressed := [track for track in required if has_regressed(track.assessment) and _is_news(issue, track)]:
        cause = "it fails again, though a changed test hides that" if regressed[0].trial.hidden else "it fails again"
        return Relapse(cause, earliest_break(regressed), regressed[0].run)
    if track := next((track for track in required if _is_new(issue, track.case) and _fails_otherwise(track)), None):
        return Relapse(f"{track.case} was added, and fails", None, track.run)
    if issue.resolution != Issue.Resolution.FIXED:
        return None
    if track := next(filter(_fails_gravely, required), None):
        return Relapse("it fails in another way", _since_last_pass(track), track.run)
    is_unproven = any(track.assessment.status is Status.UNPROVEN for track in required)
    if issue.fixed_by and issue.fixed_by.position is None and is_unproven:
        return Relapse(f"the fix, {issue.fixed_by}, has left the branch, and the test may have been loosened instead")
    return None


def find_newcomer(issue: Issue, cases: Iterable[Case]) -> Case | None:
    """A case that came after the issue closed, and that no run is going to bring to light."""
    added = (case for case in cases if _is_new(issue, case) and not case.waived and not issue.is_pull_request)
    return next((case for case in added if not (issue.is_tested and case.is_runnable)), None)


def earliest_break(tracks: Sequence[Track]) -> Span | None:
    return min((track.assessment.broken for track in tracks if track.assessment.broken), default=None)


def _is_new(issue: Issue, case: Case) -> bool:
    return issue.closed_at is not None and case.added_at > issue.closed_at


def _is_news(issue: Issue, track: Track) -> bool:
    """A person who closed an issue while it failed knew of that failure."""
    if issue.resolution == Issue.Resolution.FIXED or issue.closed_at is None or _is_new(issue, track.case):
        return True
    _, first_bad = latest_stretch(track.evidence)
    failures = (s for s in track.sightings if s.seen is Seen.BUG and s.position >= first_bad)
    return all(failure.created_at > issue.closed_at for failure in failures)


def _fails_otherwise(track: Track) -> bool:
    assessment = track.assessment
    return assessment.status is Status.FAILING_DIFFERENTLY and not assessment.wanted and not assessment.behind


def _fails_gravely(track: Track) -> bool:
    """An exception or a time-out may be the machine's. A crash or a wrong result, seen twice, is the code's."""
    grave = [s for s in track.sightings if s.position == track.assessment.head and s.failure & GRAVE]
    return _fails_otherwise(track) and len(grave) > 1


def _since_last_pass(track: Track) -> Span | None:
    failed = [s.position for s in track.sightings if s.failure & GRAVE]
    good = max((s.position for s in track.sightings if s.seen is Seen.PASS and s.position not in failed), default=None)
    later = [position for position in failed if good is not None and position > good]
    return Span(good + 1, min(later)) if later and good is not None else None
