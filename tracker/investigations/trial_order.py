"""The order of a trial's cases, so that a break is known early."""

import re
from collections import defaultdict
from collections.abc import Sequence

from django.db.models import QuerySet

from tracker.models import Case, CaseStatus, Event, Revision
from tracker.policy.types import PASSING

WORD = re.compile(r"[A-Z]?[a-z]{3,}|[A-Z]{3,}")


def likeliest_to_break_first(cases: QuerySet[Case], changed_paths: Sequence[str]) -> list[Case]:
    """Only a case that passes can break. Of those, first come the ones whose fix the change touches, then those named
    like a changed file, those that have come back before, and those nearest their tolerance.
    """
    changed = set(changed_paths)
    words = _words(" ".join(path.rpartition("/")[2].partition(".")[0] for path in changed))
    statuses = CaseStatus.objects.filter(case__in=cases)
    blamed = Revision.objects.filter(pk__in=statuses.values("fixed_by")) | Revision.objects.filter(
        pk__in=statuses.values("broken_by")
    )
    touched = {pk for pk, files in blamed.values_list("pk", "changed_files") if not changed.isdisjoint(files or ())}
    regressions = Event.objects.filter(issue__in=cases.values("issue"), kind=Event.Kind.REGRESSED)
    came_back = set(regressions.values_list("issue", flat=True))
    known = defaultdict(list)
    for case, status, fix, cause, used in statuses.values_list(
        "case", "status", "fixed_by", "broken_by", "run__tolerance_used"
    ):
        known[case].append((status in PASSING, bool({fix, cause} & touched), used if status in PASSING else None))

    def risk(case: Case) -> tuple[float, ...]:
        passes, is_touched, used = zip(*known.get(case.pk, [(True, False, None)]), strict=True)
        named = _words(f"{case.name} {case.reproducer.operators if case.reproducer else ''}")
        return any(passes), any(is_touched), len(words & named), case.issue_id in came_back, max(u or 0 for u in used)

    return sorted(cases.order_by("pk"), key=risk, reverse=True)


def _words(text: str) -> set[str]:
    return {word.lower() for word in WORD.findall(text)} - {"test", "tests"}
