"""Running what an answer lacks: first runs, then crossings, then the repeats that confirm a difference.

They are ordinary runs. On the branch they are evidence, so the next comparison finds them, and so does a review.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from django.conf import settings
from django.db import transaction
from django.db.models import F, QuerySet

from tracker.investigations.changes.answer import Answer
from tracker.investigations.changes.ends import End, end_at
from tracker.jobs.fleet import runners_of, unserved_environments
from tracker.jobs.placement import free_from_lost_runners
from tracker.jobs.queue import new_job, wakeup
from tracker.models import Case, Job, Run
from tracker.models.changes import Comparison
from tracker.policy.changes import REPEATS
from tracker.policy.types import Purpose


def ask(before: End, after: End) -> Comparison:
    """Asking again while it runs changes nothing. Asking afterwards gives what was inconclusive another try."""
    older, newer = (after, before) if before.is_newer_than(after) else (before, after)
    return Comparison.objects.get_or_create(older=older.revision, newer=newer.revision)[0]


def under_way(answer: Answer) -> Comparison | None:
    return Comparison.objects.filter(older=answer.ends[0].revision, newer=answer.ends[1].revision).first()


def jobs_of(comparison: Comparison) -> QuerySet[Job]:
    """Also those of another comparison on either revision, whose results count here too."""
    jobs = Job.objects.filter(purpose=Purpose.COMPARE, revision__in=[comparison.older_id, comparison.newer_id])
    return jobs.exclude(environment__in=unserved_environments(comparison.older.project)) if settings.REDIS_URL else jobs


def advance_comparisons() -> None:
    for comparison in Comparison.objects.order_by("pk"):
        advance(comparison)


def advance(comparison: Comparison) -> bool:
    """Queues the next round once the last is over. False when nothing is left to do."""
    stored = Comparison.objects.filter(pk=comparison.pk)
    if (current := stored.select_related("older__project", "newer__project").first()) is None:
        return False
    # Without Redis there is only one runner, and no job needs to name it.
    runners = runners_of(current.older.project) if settings.REDIS_URL else defaultdict(list)
    free_from_lost_runners(jobs_of(current), runners)
    if jobs_of(current).exists():
        return True
    jobs = list(_next_round(current, runners))
    with transaction.atomic():
        if not stored.filter(rounds=current.rounds).update(rounds=F("rounds") + 1):
            return True  # another process was quicker
        if not jobs:
            stored.delete()
        Job.objects.bulk_create(jobs, batch_size=1000)
    wakeup.set()
    return bool(jobs)


def _next_round(comparison: Comparison, runners: Mapping[int, list[str]]) -> Iterator[Job]:
    answer = Answer(end_at(comparison.older), end_at(comparison.newer), infers=False)
    revisions = [end.revision.pk for end in answer.ends]
    runs = Run.objects.filter(revision__in=revisions, purpose=Purpose.COMPARE, created_at__gte=comparison.asked_at)
    made = Counter[tuple[int | None, ...]](runs.values_list("case", "environment", "revision", "tests_from"))
    cases = Case.objects.select_related("reproducer").defer("reported").in_bulk({case for case, _ in answer.runnable})
    for case, environment in answer.runnable:
        for want in answer.verdicts[case, environment].wants:
            revision, tests_from = revisions[want.side], revisions[1 - want.side] if want.crossed else None
            # What gives no answer is not tried for ever.
            if case not in cases or made[case, environment, revision, tests_from] > (REPEATS if want.repeats else 0):
                continue
            live = runners[environment] if want.repeats else []
            runner = want.runner if want.runner in live else next(iter(live), "")
            for _ in range(want.repeats or 1):
                job = new_job(cases[case], environment, revision, Purpose.COMPARE)
                job.tests_from_id, job.fresh, job.only_on = tests_from, bool(want.repeats), runner
                yield job
