"""The whole answer: how each of a project's cases differs between two revisions, on each environment.

Every case is judged, to be counted and sorted. The records behind a line are read only for those on show.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

from django.conf import settings

from tracker.investigations.changes.doubts import doubts, loosened
from tracker.investigations.changes.ends import End
from tracker.investigations.changes.history import Between, Causes, Revisions
from tracker.investigations.changes.reading import Found, Place, Reader, read_subjects
from tracker.jobs.fleet import unserved_environments
from tracker.models import Build, Case, Environment, Revision, Run
from tracker.policy.changes import (
    OF_THE_TEST,
    OPPOSITE,
    UNKNOWN,
    Change,
    Note,
    Result,
    Results,
    Side,
    Verdict,
    judge,
    telling,
)
from tracker.policy.evidence import Meaning
from tracker.review.points import badness
from workers.protocol import Outcome

NOTHING = Verdict(Change.NOT_COMPARED, ((), ()))


class Shown(NamedTuple):
    """One side of a line."""

    run: Run | None = None  # the worst of those that it rests on
    passes: int = 0
    failures: int = 0
    implied: str = ""  # with no run here, the outcome on the nearest revisions before and after


class Line(NamedTuple):
    case: Case
    environment: Environment
    change: Change
    before: Shown
    after: Shown
    basis: str  # "measured", "implied", or empty while the change is unknown
    note: str
    test_changed: bool
    lacks_runs: bool
    fixed_by: Revisions | None
    broken_by: Revisions | None
    is_backwards: bool

    @property
    def sides(self) -> tuple[Shown, Shown]:
        return self.before, self.after

    @property
    def causes(self) -> list[tuple[str, Revision, Revision]]:
        """The words for each, with its first and last revision."""
        undoes = self.is_backwards and self.change is not Change.SAME
        words = ("Undoes the break in", "Undoes the fix in") if undoes else ("Broken by", "Fixed by")
        return [(lead, *span) for lead, span in zip(words, (self.broken_by, self.fixed_by), strict=True) if span]

    @property
    def decibels(self) -> list[float]:
        """The SNR before and after, where that may be all that moved."""
        figures = [side.run.snr_db for side in self.sides if side.run and side.run.snr_db is not None]
        return figures if len(figures) == 2 and self.change in (Change.BETTER, Change.WORSE) else []


class Answer(Sequence[Line]):
    """Lines in the order of `Change`. Take a slice at a time, since each one reads its records from the database."""

    def __init__(self, before: End, after: End, *, infers: bool = True) -> None:
        self.before, self.after, self.project = before, after, after.revision.project
        self.is_backwards = before.is_newer_than(after)
        self.ends = (after, before) if self.is_backwards else (before, after)  # oldest first, as verdicts are
        self.environments = self.project.environments.filter(retired=False).in_bulk()
        self.cases = read_subjects(self.project)
        self._between = Between(*self.ends)
        self.verdicts = self._judge(infers)
        places = defaultdict[Change, list[Place]](list)
        self._dull: list[Place] = []  # of which there is nothing to say
        for place, verdict in self.verdicts.items():
            is_dull = verdict.change is Change.SAME and verdict.note is not Note.CAME_AND_WENT
            (self._dull if is_dull else places[self._as_asked(verdict.change)]).append(place)
        places[Change.SAME] += self._dull
        self._in_order = [place for change in Change for place in places[change]]
        self.tally = {change.value: len(places[change]) for change in Change if places[change]}

    def __len__(self) -> int:
        return len(self._in_order)

    def __getitem__(self, part: Any) -> Any:
        wanted = self._in_order[part]
        return self._lines(wanted) if isinstance(part, slice) else self._lines([wanted])[0]

    def __iter__(self) -> Iterator[Line]:
        return self._in_batches(self._in_order)

    def notable(self) -> Iterator[Line]:
        return self._in_batches(self._in_order[: len(self) - len(self._dull)])

    @cached_property
    def runnable(self) -> list[Place]:
        """The places that lack runs which could be made now."""
        return [place for place, verdict in self.verdicts.items() if verdict.wants and not self._hindrance(place)]

    @property
    def awaits_a_maintainer(self) -> bool:
        return bool(self.project.branch) and not all(end.may_run for end in self.ends)

    @cached_property
    def implied(self) -> int:
        return sum(verdict.is_implied and verdict.change not in UNKNOWN for verdict in self.verdicts.values())

    @cached_property
    def builds_needed(self) -> int:
        """At least, since a runner may no longer have one that it once made."""
        built = Build.objects.filter(revision__in=[end.revision for end in self.ends], succeeded=True)
        needed = {
            (environment, self.ends[want.side].revision.pk, want.crossed)
            for case, environment in self.runnable
            for want in self.verdicts[case, environment].wants
        }
        return len(needed - {(*each, False) for each in built.values_list("environment", "revision")})

    @cached_property
    def unfixed(self) -> Counter[int]:
        """By issue, how many of its cases that count are not known to pass afterwards, on some environment."""
        after = 0 if self.is_backwards else 1
        cases = {
            case
            for (case, _), verdict in self.verdicts.items()
            if verdict.note in OF_THE_TEST or not (side := verdict.sides[after]) or telling(side)[-1].failed
        }
        return Counter(self.cases[case].issue for case in cases if not self.cases[case].waived)

    def _as_asked(self, change: Change) -> Change:
        return OPPOSITE.get(change, change) if self.is_backwards else change

    # Judging

    def _judge(self, infers: bool) -> dict[Place, Verdict]:
        older, newer = self.ends
        verdicts = dict.fromkeys(product(self.cases, sorted(self.environments)), NOTHING)
        places = [place for place in verdicts if not self.cases[place[0]].obstacle]
        reader = Reader(self.project, self.cases)
        found = reader.read_both(older.revision, newer.revision)
        if older.revision == newer.revision:
            return {place: Verdict(Change.SAME, (found[0].own.get(place, ()),) * 2) for place in verdicts}
        sides = [self._sides(reader, end, runs, places, infers) for end, runs in zip(self.ends, found, strict=True)]
        history = self._between.history
        pairs = {place: (old, new) for place, old, new in zip(places, *sides, strict=True)}
        verdicts |= {place: judge(*pair, history[place]) for place, pair in pairs.items()}
        for place in loosened(verdicts):
            old, new = pairs[place]
            verdicts[place] = judge(old, new._replace(is_laxer=True), history[place])
        claims = {place: each for place, each in verdicts.items() if each.change in (Change.FIXED, Change.BROKE)}
        for place, note in doubts(self.project, claims, history).items():
            verdicts[place] = verdicts[place]._replace(change=Change.CHANGED, note=note)
        return verdicts

    def _sides(self, reader: Reader, end: End, found: Found, places: Sequence[Place], infers: bool) -> list[Side]:
        implied: dict[Place, Results] = {}
        if infers and end.is_on_the_branch:
            builds = self._failed_builds  # a revision that does not build gives no result, whatever its neighbours do
            missing = [at for at in places if at not in found.own and (at[1], end.revision.pk) not in builds]
            implied = reader.implied(missing, end.revision)
        return [Side(found.own.get(at, ()), found.crossed.get(at, ()), implied.get(at, ())) for at in places]

    # Why something is unknown

    @cached_property
    def _failed_builds(self) -> dict[tuple[int, int], bool]:
        """By environment and revision, whether to try it again. It is worth a dear build only after a change."""
        builds = Build.objects.filter(revision__in=[end.revision for end in self.ends], succeeded=False)
        rows = builds.values_list("environment", "revision", "finished_at", "environment__changed_at")
        return {
            (environment, revision): not self.project.compiles or (changed_at is not None and changed_at > failed_at)
            for environment, revision, failed_at, changed_at in rows
        }

    @cached_property
    def _unserved(self) -> set[int]:
        return unserved_environments(self.project) if settings.REDIS_URL else set()

    def _hindrance(self, place: Place) -> str:
        """Why the runs that it lacks are not to be queued, if so."""
        environment = place[1]
        for end in self.ends:
            if not end.may_run:
                return f"{end.revision} is off the branch, and no maintainer has let it run."
        for want in self.verdicts[place].wants:
            revision = self.ends[want.side].revision
            if revision.withdrawn:
                return f"{revision} can no longer be installed."
            if self._failed_builds.get((environment, revision.pk)) is False:
                return f"{revision} does not build."
        return "No runner serves this environment." if environment in self._unserved else ""

    def _note(self, place: Place, verdict: Verdict, inconclusive: set[tuple[int, int, int]]) -> str:
        if verdict.change not in UNKNOWN:
            return verdict.note
        case, environment = place
        if obstacle := self.cases[case].obstacle:
            return obstacle
        lacking = [self.ends[want.side].revision for want in verdict.wants]
        names = " and ".join(map(str, lacking))
        if hindrance := lacking and self._hindrance(place):
            why = hindrance
        elif failed := [each for each in lacking if (environment, each.pk) in self._failed_builds]:
            why = f"{failed[0]} does not build or install."
        elif tried := [each for each in lacking if (case, environment, each.pk) in inconclusive]:
            why = f"It was inconclusive on {tried[0]}."
        else:
            why = "" if verdict.note else f"It has not run on {names}."
        return f"{verdict.note} {why}".strip()

    # Lines

    def _in_batches(self, places: Sequence[Place], size: int = 1000) -> Iterator[Line]:
        for start in range(0, len(places), size):
            yield from self._lines(places[start : start + size])

    def _lines(self, places: Sequence[Place]) -> list[Line]:
        cases = Case.objects.select_related("issue__project").defer("reported").in_bulk({case for case, _ in places})
        worst = [_worst(side).id for place in places for side in self.verdicts[place].sides if side]
        runs = Run.objects.defer(*Run.BULKY, "checks").in_bulk(worst)
        ours = [end.revision for end in self.ends]
        tried = Run.objects.filter(revision__in=ours, case__in=cases, outcome=Outcome.INCONCLUSIVE, voided=False)
        inconclusive = set(tried.values_list("case", "environment", "revision"))
        causes = self._between.causes({place: self.verdicts[place] for place in places})
        lines = []
        for place in places:
            if (case := cases.get(place[0])) is None:  # it has just been deleted
                continue
            verdict = self.verdicts[place]
            shown = [_shown(side, runs, revision) for side, revision in zip(verdict.sides, ours, strict=True)]
            before, after = reversed(shown) if self.is_backwards else shown
            basis = "" if verdict.change in UNKNOWN else "implied" if verdict.is_implied else "measured"
            fixed_by, broken_by = causes.get(place, Causes())
            lines.append(
                Line(
                    *(case, self.environments[place[1]], self._as_asked(verdict.change), before, after, basis),
                    note=self._note(place, verdict, inconclusive),
                    test_changed=verdict.note in OF_THE_TEST,
                    lacks_runs=bool(verdict.wants),
                    fixed_by=fixed_by,
                    broken_by=broken_by,
                    is_backwards=self.is_backwards,
                )
            )
        return lines


def _worst(results: Results) -> Result:
    """The newest of the worst."""
    return max(telling(results), key=lambda r: (badness(r.error.max_abs_diff), badness(r.error.mismatch_percent), r.id))


def _shown(results: Results, runs: dict[int, Run], revision: Revision) -> Shown:
    if not results or (run := runs.get(_worst(results).id)) is None:
        return Shown()
    if run.revision_id != revision.pk:
        return Shown(implied=run.outcome)
    return Shown(run, sum(each.meaning is Meaning.PASS for each in results), sum(each.failed for each in results))
