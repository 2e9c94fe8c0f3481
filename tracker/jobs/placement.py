"""Which runner should take which of an environment's jobs, so that few builds are made and no slot is idle.

Jobs are held for a runner that has their build or is making it, but only for as long as another would take to build.
Slow jobs are shared among the free slots. `claims` asks what a runner may take, and `dispatch` whom to wake.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache

from django.db import transaction
from django.db.models import Count, Min, Q, QuerySet, Sum
from django.utils import timezone

from tracker.jobs.building import usual_seconds
from tracker.models import Environment, Job, Lease, Offer
from tracker.models.jobs import SILENCE
from workers.protocol import Progress
from workers.shared.variables import chooses_gpu

SLOW_SECONDS = 0.1  # a quicker job runs in a warm process, and to start another costs more than it saves
SMALLEST_SHARE_SECONDS = 2.0
FREE_BUILD_SECONDS = 1.0  # a quicker build is as good as made
GUESSED_BUILD_SECONDS = 600.0  # until one has succeeded
WORK_FOR_A_BUILD = 2  # another runner builds too if each slot has this many times the build's seconds of work
MOST_GROUPS_TO_WAKE_FOR = 32
SLOW = Q(likely_seconds__gte=SLOW_SECONDS)
UNMERGED = Q(revision__position=None) | Q(tests_from__isnull=False, tests_from__position=None)


@dataclass(frozen=True)
class Group:
    """The waiting jobs that need one build."""

    revision: int
    tests_from: int | None
    build: str  # the revision's name alone, since another's tests are mostly the same files, and then the same build
    seconds: float  # of the slow ones
    held_since: datetime | None
    has_adhoc_runs: bool
    unmerged: bool  # as in protocol.Source
    only_on: str  # as in Job

    def among(self, jobs: QuerySet[Job]) -> QuerySet[Job]:
        return jobs.filter(revision=self.revision, tests_from=self.tests_from, only_on=self.only_on)


@dataclass(eq=False)
class Place:
    """A live runner, as one environment sees it."""

    name: str
    slots: int = 1
    free: int = 1
    builds: set[str] = field(default_factory=set)
    making: set[str] = field(default_factory=set)
    batches: Counter[int] = field(default_factory=Counter)  # that it has leased, by revision


@dataclass(frozen=True)
class Share:
    """What a runner is to take."""

    group: Group
    seconds: float  # of slow jobs, after which the rest is left for other slots
    making: str  # the build, if the runner lacks it


class Placement:
    """An environment's runners at one moment."""

    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self._now = timezone.now()
        self._places = _places(environment, self._now)
        self._idle = [place for place in self._places.values() if place.free]
        self._usual_seconds = cache(usual_seconds)

    @property
    def builders(self) -> int:
        return sum(bool(place.making) for place in self._places.values())

    def share_for(self, runner: str, waiting: QuerySet[Job]) -> Share | None:
        """The most urgent jobs that are not better left to another. Those that are left start their wait."""
        place, groups = self._places.setdefault(runner, Place(runner)), _groups(waiting)
        for group in groups:
            if not self._may_take(place, group):
                continue
            if not place.free and any(self._may_take(other, group) for other in self._idle):
                continue  # here they would wait for a slot, however long that took
            if self._is_held_from(place, group):
                if group.held_since is None:
                    unlocked(group.among(waiting)).update(held_since=self._now)
                continue
            if group.held_since:  # they are moving, so the wait starts again
                unlocked(group.among(waiting)).update(held_since=None)
            making = "" if self._has_build(place, group) else group.build
            return Share(group, self._share_seconds(place, group, groups), making)
        return None

    def wakings(self, waiting: QuerySet[Job]) -> Counter[str]:
        """How many of each runner's free slots have a reason to claim."""
        woken: Counter[str] = Counter()
        for group in _groups(waiting)[:MOST_GROUPS_TO_WAKE_FOR] if self._idle else ():
            batches = max(1, int(group.seconds / SMALLEST_SHARE_SECONDS))
            able = [place for place in self._idle if self._may_take(place, group)]
            for place in (place for place in able if self._has_build(place, group)):
                slots = min(batches, place.free - woken[place.name])
                woken[place.name] += slots
                batches -= slots
            lacking = [place for place in able if not self._has_build(place, group) and not woken[place.name]]
            # One claim starts the wait. Once that is over, the runner with the build may be idle only in seeming.
            if lacking and not (group.held_since and self._is_held_from(lacking[0], group)):
                woken.update(place.name for place in lacking[: max(batches, bool(group.held_since))])
        return +woken

    def _build_seconds(self, group: Group) -> float:
        project = self._environment.project
        usual = self._usual_seconds(project.pk, group.unmerged) if project.compiles else 0.0
        return GUESSED_BUILD_SECONDS if usual is None else usual

    def _has_build(self, place: Place, group: Group) -> bool:
        return self._build_seconds(group) < FREE_BUILD_SECONDS or group.build in place.builds

    def _holders(self, group: Group) -> list[Place]:
        return [each for each in self._places.values() if self._has_build(each, group) or group.build in each.making]

    def _may_take(self, place: Place, group: Group) -> bool:
        return group.only_on in ("", place.name) and not self._is_busy_building(place, group)

    def _is_busy_building(self, place: Place, group: Group) -> bool:
        """The jobs would wait there behind a build, where no other runner could take them.

        Ad hoc runs may need no build, or one outside the build tree, and a person may be waiting for them.
        """
        return bool(place.making) and not self._has_build(place, group) and not group.has_adhoc_runs

    def _is_held_from(self, place: Place, group: Group) -> bool:
        if group.only_on or self._has_build(place, group):
            return False
        if not (holders := self._holders(group)) or place in holders:
            return False
        if self._pays_for_a_build(group, sum(holder.slots for holder in holders)):
            return False
        # One that is at work on the revision gets twice as long, since its build may be a little slower than usual.
        patience = self._build_seconds(group) * (2 if any(each.batches[group.revision] for each in holders) else 1)
        return (self._now - (group.held_since or self._now)).total_seconds() < patience

    def _pays_for_a_build(self, group: Group, slots: int) -> bool:
        return group.seconds / slots > WORK_FOR_A_BUILD * self._build_seconds(group)

    def _share_seconds(self, place: Place, group: Group, groups: list[Group]) -> float:
        """An equal part, for each slot that can join in, of the work that there is for them."""
        sharing = {place, *self._holders(group)}
        slots = sum(each.free + each.batches[group.revision] for each in sharing)
        for other in self._idle:
            if other not in sharing and not other.making and self._pays_for_a_build(group, slots + other.free):
                slots += other.free
        if slots <= 1 or not group.seconds:
            return float("inf")
        running = group.among(self._environment.jobs.filter(SLOW).exclude(lease=None))
        seconds = running.aggregate(seconds=Sum("likely_seconds", default=0))["seconds"]
        seconds += sum(each.seconds for each in groups if each is group or self._has_build(place, each))
        return max(SMALLEST_SHARE_SECONDS, float(seconds) / slots)


def note_made_build(lease: Lease, progress: Progress) -> None:
    """Notes the end of a build, ahead of the runner's next heartbeat. One with another's tests sends only results."""
    if not (lease.making and (progress.build or progress.results)):
        return
    offer = Offer.objects.filter(runner=lease.runner_id, environment=lease.environment_id)
    if progress.build is None or progress.build.succeeded:
        for builds in offer.values_list("builds", flat=True):
            offer.update(builds=[*builds, lease.making])
    Lease.objects.filter(pk=lease.pk).update(making="")


def free_from_lost_runners(jobs: QuerySet[Job], runners: Mapping[int, Sequence[str]]) -> None:
    """Lets any runner take the jobs that were kept for one that no longer serves their environment."""
    for environment, runner in set(jobs.exclude(only_on="").values_list("environment", "only_on").distinct()):
        if runner not in runners.get(environment, ()):
            with transaction.atomic():
                unlocked(jobs.filter(environment=environment, only_on=runner)).update(only_on="")


def unlocked(jobs: QuerySet[Job]) -> QuerySet[Job]:
    """Without those that a review is changing. It may want others next, and to wait for it could deadlock."""
    return Job.objects.filter(pk__in=jobs.order_by().select_for_update(skip_locked=True, of=["self"]).values("pk"))


def _groups(waiting: QuerySet[Job]) -> list[Group]:
    """The most urgent first."""
    rows = (
        waiting.values_list("revision", "tests_from", "revision__name", "only_on")
        .annotate(unmerged=Count("pk", filter=UNMERGED))
        .annotate(seconds=Sum("likely_seconds", filter=SLOW, default=0), held=Min("held_since"))
        .annotate(adhoc_runs=Count("adhoc_run"), first_rank=Min("rank"), first_job=Min("pk"))
        .order_by("first_rank", "first_job")
    )
    return [
        Group(revision, tests_from, name, seconds, held_since, adhoc_runs > 0, unmerged > 0, only_on)
        for revision, tests_from, name, only_on, unmerged, seconds, held_since, adhoc_runs, *_ in rows
    ]


def _places(environment: Environment, now: datetime) -> dict[str, Place]:
    offers = environment.offers.filter(out_of_service="", runner__seen_at__gt=now - SILENCE, runner__slots__gt=0)
    places = {
        name: Place(name, slots, slots, set(builds))
        for name, slots, builds in offers.order_by("runner").values_list("runner__name", "runner__slots", "builds")
    }
    leases = Lease.objects.filter(runner__in=offers.values("runner"), expires_at__gt=now)
    for name, its_environment, revision, making in leases.values_list(
        "runner__name", "environment", "revision", "making"
    ):
        if place := places.get(name):
            place.free = max(0, place.free - (not making))  # a build holds no slot
            if its_environment == environment.pk:
                place.batches[revision] += 1
                place.making |= {making} - {""}
    if chooses_gpu(environment.variables, environment.device):  # all of a runner's slots would crowd that one
        for place in places.values():
            place.slots, place.free = 1, min(place.free, int(place.batches.total() <= len(place.making)))
    return places
