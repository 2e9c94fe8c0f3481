"""The inbox as the page, the API and the command show it, in a fixed number of queries."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from django.db.models import Count, F, QuerySet, Window
from django.db.models.functions import RowNumber

from tracker.models import InboxGroup, InboxTest
from tracker.uploads.duplicates import Duplicates, Suggestion

TESTS_SHOWN = 20


@dataclass(frozen=True)
class Entry:
    group: InboxGroup
    test_count: int
    times: int  # that any of its tests failed
    tests: Sequence[Any]  # the InboxTests seen last, each with its own `times`
    duplicates: list[Suggestion]

    def as_json(self) -> dict[str, Any]:
        group = self.group
        return {
            "id": group.pk,
            "family": group.family,
            "operator": group.operator or None,
            "kind": group.kind,
            "first_seen": group.first_seen.isoformat(),
            "last_seen": group.last_seen.isoformat(),
            "dismissed_by": group.dismissed_by or None,
            "test_count": self.test_count,
            "times": self.times,
            "tests": [
                {
                    "name": test.name,
                    "times": test.times,
                    "revision": test.latest.revision.name,
                    "environment": test.latest.environment.name,
                    "failure": test.failure,
                }
                for test in self.tests
            ],
            "duplicates": [suggestion._asdict() for suggestion in self.duplicates],
        }


def groups_in(groups: QuerySet[InboxGroup], dismissed: bool) -> QuerySet[InboxGroup]:
    chosen = groups.exclude(dismissed_by="") if dismissed else groups.filter(dismissed_by="")
    return chosen.select_related("project").order_by("-last_seen", "pk")


def describe(groups: Sequence[InboxGroup]) -> list[Entry]:
    tests = InboxTest.objects.filter(group__in=groups)
    counted = tests.order_by().values_list("group").annotate(Count("pk", distinct=True), Count("uploads"))
    counts = {group: (distinct, times) for group, distinct, times in counted}
    newest = tests.annotate(place=Window(RowNumber(), partition_by=F("group"), order_by=["-latest", "pk"]))
    shown = InboxTest.objects.filter(pk__in=newest.filter(place__lte=TESTS_SHOWN).values("pk"))
    shown = shown.select_related("latest__revision", "latest__environment").order_by("-latest", "pk")
    by_group = defaultdict(list)
    for test in shown.annotate(times=Count("uploads")):
        by_group[test.group_id].append(test)
    duplicates = cache(Duplicates)
    return [
        Entry(group, *counts[group.pk], by_group[group.pk], duplicates(group.project_id).of(group, by_group[group.pk]))
        for group in groups
        if group.pk in counts
    ]
