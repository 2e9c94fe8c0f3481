"""What reviews have found between two revisions: the flakes, and the fixes and breaks with their revisions."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from django.db.models import F, Q

from tracker.investigations.changes.ends import End
from tracker.investigations.changes.reading import Place
from tracker.models import CaseStatus, Revision, Run
from tracker.policy.changes import Change, History, Note, Verdict
from tracker.policy.types import Span, Status
from workers.protocol import FAILURES, Outcome

Revisions = tuple[Revision, Revision]  # the first and the last of those among which a change lies


class Causes(NamedTuple):
    fixed_by: Revisions | None = None
    broken_by: Revisions | None = None


class Between:
    def __init__(self, older: End, newer: End) -> None:
        self._project = newer.revision.project
        is_off = not (older.is_on_the_branch and newer.is_on_the_branch)
        self.history: dict[Place, History] = defaultdict(lambda: History(off_the_branch=is_off))
        self._fixes: dict[Place, Span] = {}
        self._breaks: dict[Place, int] = {}
        low, high = (0, 0) if older.position is None or newer.position is None else (older.position, newer.position)
        self._low, self._high = low, high
        eventful = Q(flaky=True) | Q(fixed_by__position__gt=low) | Q(broken_by__position__gt=low)
        rows = CaseStatus.objects.filter(eventful, environment__project=self._project).values_list(
            "case",
            "environment",
            "status",
            "flaky",
            "fixed_from__position",
            "fixed_by__position",
            "broken_by__position",
        )
        for case, environment, status, flaky, first, last, broken in rows:
            place = case, environment
            fix = Span(first, last) if status == Status.FIXED and first is not None and last is not None else None
            if fix and low < fix.last <= high:
                self._fixes[place] = Span(max(fix.first, low + 1), fix.last)
            if broken is not None and low < broken <= high:
                self._breaks[place] = broken
            may_be_picked = fix is not None and low < fix.last and not newer.is_on_the_branch
            self.history[place] = History(flaky, place in self._fixes or may_be_picked, place in self._breaks, is_off)

    def causes(self, verdicts: Mapping[Place, Verdict]) -> dict[Place, Causes]:
        """Only where they explain the verdict."""
        explained = [place for place, verdict in verdicts.items() if self._explains(place, verdict)]
        fixes = {place: self._fixes[place] for place in explained if place in self._fixes}
        breaks = self._spans_of_breaks([place for place in explained if place in self._breaks])
        positions = {position for span in (*fixes.values(), *breaks.values()) for position in span}
        named = self._project.revisions.defer(*Revision.BULKY).filter(position__in=positions)
        at = {revision.position: revision for revision in named}

        def revisions(span: Span | None) -> Revisions | None:
            return (at[span.first], at[span.last]) if span and at.keys() >= set(span) else None

        return {place: Causes(revisions(fixes.get(place)), revisions(breaks.get(place))) for place in explained}

    def _explains(self, place: Place, verdict: Verdict) -> bool:
        if place in self._fixes and place in self._breaks:
            return verdict.note is Note.CAME_AND_WENT
        if place in self._fixes:
            return verdict.change is Change.FIXED
        return place in self._breaks and verdict.change is Change.BROKE

    def _spans_of_breaks(self, places: Collection[Place]) -> dict[Place, Span]:
        """A status keeps only the last suspect of its break, and still does while a later break is being sought."""
        runs = Run.objects.filter(case__in={case for case, _ in places}, epoch=F("case__epoch"), voided=False)
        # The ends of a stretch are never redundant.
        runs = runs.filter(redundant=False, revision__position__range=(self._low, self._high))
        passed, failed = defaultdict[Place, set[int]](set), defaultdict[Place, set[int]](set)
        for case, environment, position, outcome in runs.values_list(
            "case", "environment", "revision__position", "outcome"
        ).distinct():
            if position is not None and (outcome == Outcome.PASS or outcome in FAILURES):
                (passed if outcome == Outcome.PASS else failed)[case, environment].add(position)
        spans = {}
        for place in places:
            end = self._fixes[place].first if place in self._fixes else self._high + 1
            good = max((at for at in passed[place] - failed[place] if at < end), default=self._low)
            if good < self._breaks[place]:
                spans[place] = Span(good + 1, self._breaks[place])
        return spans
