"""Issues that a group in the inbox may belong to. They are only ever suggested."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tracker.models import Case, InboxGroup, InboxTest
from tracker.uploads.likeness import UNNAMED, Likeness, likeness_of, operator_named
from tracker.uploads.names import path_of

MOST = 3
REASONS = NAME, FIGURES, FAMILY, OPERATOR = (  # the most telling first
    "a test of the same name",
    "the same figures",
    "the same test family",
    "the same operator",
)
COMPARED = ("mismatched", "total", "max_abs_diff")

Trait = tuple[str, object]  # a reason, and what two failures must share for it


class Suggestion(NamedTuple):
    number: int
    title: str
    state: str
    reason: str


class Duplicates:
    """An index of one project's cases."""

    def __init__(self, project_id: int) -> None:
        self._issues: dict[Trait, set[tuple[int, str, str]]] = defaultdict(set)
        cases = Case.objects.filter(issue__project=project_id, issue__is_pull_request=False, issue__duplicate_of=None)
        rows = cases.values_list(
            *("issue__number", "issue__title", "issue__state", "name", "reproducer__operators"),
            *(f"reported__{key}" for key in ("kind", *COMPARED)),
        )
        for number, title, state, name, operators, kind, *figures in rows:
            like = likeness_of(name)
            traits = [*_test_traits(name, figures), *_group_traits(like, kind)]
            traits += [(OPERATOR, (operator_named(each), kind)) for each in (operators or "").split()]
            for trait in traits:
                self._issues[trait].add((number, title, state))

    def of(self, group: InboxGroup, tests: Iterable[InboxTest]) -> list[Suggestion]:
        like = Likeness(group.family, group.operator)
        traits = {*_group_traits(like, group.kind), *_group_traits(like, None)}  # a case made by hand has no kind
        traits.update(trait for test in tests for trait in _test_traits(test.name, map(test.failure.get, COMPARED)))
        found = [Suggestion(*issue, trait[0]) for trait in traits for issue in self._issues.get(trait, ())]
        best: dict[int, Suggestion] = {}
        for each in sorted(found, key=lambda each: (REASONS.index(each.reason), each.state != "open", -each.number)):
            best.setdefault(each.number, each)
        return list(best.values())[:MOST]


def _test_traits(name: str, figures: Iterable[object]) -> Iterator[Trait]:
    yield NAME, path_of(name)[-1]
    if None not in (known := tuple(figures)):
        yield FIGURES, known


def _group_traits(like: Likeness, kind: str | None) -> Iterator[Trait]:
    if like.family != UNNAMED:
        yield FAMILY, like
    if like.operator:
        yield OPERATOR, (like.operator, kind)
