"""Which runs only repeat their neighbours.

Most runs are one more failure of an open issue, or one more pass of a closed one. A routine review skips them, so that
it costs no more as the history grows, and their logs may be pruned.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter

from tracker.models import Run
from tracker.policy.luck import FAILURES_TO_MEASURE
from tracker.policy.terms import EACH_REVISION, Purpose
from tracker.policy.trend import trend
from tracker.review.runs import Sighting
from tracker.review.tracks import Track
from workers.protocol import Outcome

KEPT_OF_A_STRETCH = FAILURES_TO_MEASURE + 2  # the policy counts no further in a row of like results


def store_redundancy(tracks: Iterable[Track]) -> None:
    changed: dict[bool, list[int]] = {True: [], False: []}
    for track in tracks:
        versions, redundant = track.versions, set[int]()
        originals = [sighting for sighting in versions.sightings if sighting.purpose == Purpose.ORIGINAL]
        for series in (versions.own, versions.crossed, originals):
            redundant.update(find_redundant(series, track.assessment.streak_needed))
            # A routine review finds the newest of a series only if it is the standing's run.
            newest = max(series, key=attrgetter("position"), default=None)
            if newest and not (track.telling and track.telling.id == newest.id):
                redundant.discard(newest.id)
        last_crossed = max((sighting.position for sighting in versions.crossed), default=None)
        redundant -= {sighting.id for sighting in versions.own if sighting.position == last_crossed}
        for sighting in (*versions.current, *originals):
            if sighting.redundant != (sighting.id in redundant):
                changed[not sighting.redundant].append(sighting.id)
    for value, ids in changed.items():
        for start in range(0, len(ids), 5000):
            Run.objects.filter(pk__in=ids[start : start + 5000]).update(redundant=value)


def find_redundant(sightings: Sequence[Sighting], streak_needed: int) -> Iterator[int]:
    """Those that are alone on their revision, in a stretch of like results, and at neither of its ends."""
    position = attrgetter("position")
    revisions = [list(there) for _, there in groupby(sorted(sightings, key=position), key=position)]
    alike = 0
    for index, there in enumerate(revisions):
        alike = alike + 1 if index and _repeats(revisions[index - 1], there) else 0
        kept = max(KEPT_OF_A_STRETCH, streak_needed if there[0].outcome == Outcome.PASS else 0)
        is_last = index == len(revisions) - 1
        if alike >= kept and (is_last or _repeats(there, revisions[index + 1])):
            yield there[0].id


def _repeats(earlier: Sequence[Sighting], later: Sequence[Sighting]) -> bool:
    if len(earlier) > 1 or len(later) > 1:
        return False
    [before], [after] = earlier, later
    return (
        after.purpose in EACH_REVISION
        and after.outcome != Outcome.INCONCLUSIVE
        and (after.outcome, after.failure, after.rigour) == (before.outcome, before.failure, before.rigour)
        and after.seen is before.seen
        and (after.outcome == Outcome.PASS or trend(before.error, after.error) is None)
    )
