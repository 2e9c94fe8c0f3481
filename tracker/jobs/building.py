"""Builds that are under way: storing what runners say of them, and finding those to show."""

from collections.abc import Sequence
from datetime import timedelta
from functools import cache
from statistics import median

from django.db.models import QuerySet
from django.utils import timezone

from tracker.base.terminal import as_shown
from tracker.base.text import clean
from tracker.models import Build, Job, Lease, LiveBuild, Revision
from tracker.models.fields import across
from tracker.security.masking import known_secrets, mask_of
from workers.protocol import LIVE_LOG_BYTES, BuildProgress, BuildStage

RECENT_BUILDS = 10
KEPT = timedelta(minutes=10)  # after its last message


def store_progress(lease: Lease, news: Sequence[BuildProgress]) -> None:
    for progress in news:
        facts = progress.model_dump(include={"stage", "seconds", "quiet_seconds", "lines"})
        facts |= {"ending": progress.ending or "", "reported_at": timezone.now()}
        if progress.log is not None:
            facts["log"] = _fit_to_store(progress.log)
        if not lease.live_builds.filter(attempt=progress.id).update(**facts):
            _begin(lease, progress, facts)


def _fit_to_store(log: str) -> str:
    """The tracker knows more secrets than a runner does. Colours may split one, so it looks with and without them."""
    hide = mask_of(known_secrets()).excerpt
    log = clean(hide(as_shown(hide(log))))
    return log if len(log) <= LIVE_LOG_BYTES else log[-LIVE_LOG_BYTES:].partition("\n")[2]


def _begin(lease: Lease, progress: BuildProgress, facts: dict[str, object]) -> None:
    LiveBuild.objects.filter(lease=None, reported_at__lt=timezone.now() - KEPT).delete()
    # Choosing a script's packages may take another release than the lease's.
    named = Revision.objects.filter(project__environments=lease.environment_id, name=clean(progress.revision))
    if revision := named.values_list("pk", flat=True).first():
        tests_from = lease.jobs.values_list("tests_from", flat=True).first() if progress.other_tests else None
        where = {"runner_id": lease.runner_id, "environment_id": lease.environment_id, "revision_id": revision}
        lease.live_builds.create(attempt=progress.id, tests_from_id=tests_from, **where, **facts)


def usual_seconds(project_id: int, unmerged: bool = False) -> float | None:
    """The median time of the project's last builds. One that was found in a cache has no time.

    Those off the branch are counted apart, since each starts from clean.
    """
    timed = Build.objects.filter(environment__project=project_id, succeeded=True, seconds__gt=0)
    timed = timed.filter(revision__position__isnull=unmerged)
    recent = list(timed.order_by("-finished_at").values_list("seconds", flat=True)[:RECENT_BUILDS])
    return median(recent) if recent else None


def live_builds() -> QuerySet[LiveBuild]:
    """Oldest first, and with those that have just ended."""
    bulky = across(["revision", "tests_from"], Revision.BULKY)
    related = ("lease", "runner", "environment__project", "revision", "tests_from")
    return LiveBuild.objects.select_related(*related).defer(*bulky).order_by("pk")


def under_way(**filters: object) -> list[LiveBuild]:
    """A killed runner's build goes when its lease lapses, even if no scheduler is there to take the lease back."""
    if not LiveBuild.objects.filter(ending="", lease__isnull=False).exists():
        return []  # as is usual, and the whole query takes milliseconds to compile
    builds = list(live_builds().filter(ending="", lease__expires_at__gt=timezone.now(), **filters))
    usual = cache(usual_seconds)
    for build in builds:
        unmerged = any(each and each.position is None for each in (build.revision, build.tests_from))
        build.usual_seconds = usual(build.environment.project_id, unmerged)
    return builds


def distinct(builds: Sequence[LiveBuild]) -> list[LiveBuild]:
    """Without the slots that only wait for one of the others. Those at work come first."""
    kept, seen = [], set()
    for build in sorted(builds, key=lambda each: (each.is_waiting, each.stage == BuildStage.AWAITS_BUILD)):
        same = (build.runner_id, build.revision_id, build.tests_from_id)
        if build.stage != BuildStage.AWAITS_BUILD or same not in seen:
            kept.append(build)
        seen.add(same)
    return kept


def awaited_by(jobs: QuerySet[Job]) -> list[LiveBuild]:
    return distinct(under_way(lease__revision__in=jobs.values("revision")))
