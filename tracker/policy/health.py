"""Which of a case's runs are healthy, so that a tolerance should pass them, and which are the bug's.

The outcome does not say. A bug passes on a lucky seed or under a loosened test, and sound code fails a test that is
too tight. So runs are judged by their revision, on each environment.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache, partial
from itertools import groupby
from operator import attrgetter
from statistics import median
from typing import Any, TypeVar

from tracker.policy.luck import STREAK_PER_MISS
from tracker.policy.margins import Measure
from tracker.policy.measured import KEPT, UNMEASURED, Measured
from tracker.policy.trend import FACTOR

Item = TypeVar("Item")

STANDARDS = 20  # the newest failures, to which a pass is held
RUNS_OF_A_LEVEL, LEAP = 4, 8.0  # an error this many times the worst of so many runs is no matter of seeds


class Health(StrEnum):
    HEALTHY = "healthy"
    BUG = "bug"  # of code that has it, whatever the outcome
    LOOSENED = "loosened"  # a pass of a test that may no longer see the bug
    LUCKY = "lucky"  # one of too few passes beside a bug that does not always show
    OTHER = "other"  # it failed in another way, or its revision did


@dataclass(frozen=True, slots=True)
class Sample:
    """One run."""

    position: int
    environment: int
    seed: int | None
    found: Measured
    is_the_bug: bool = False  # by the way in which it failed
    tests: str = ""  # the digest of those that it ran
    is_current: bool = True  # of the case's present reproducer; any other only shows where the bug is
    is_crossed: bool = False


def sort_by_health(samples: Sequence[Sample]) -> dict[Health, list[Sample]]:
    samples = _with_hidden_checks(samples)
    by_environment = _grouped(samples, attrgetter("environment"))
    failures = [each for there in by_environment.values() for each in _failures_of_the_bug(there)]
    bad = {(each.environment, each.position) for each in failures}
    troubled = {(each.environment, each.position) for each in samples if _is_grave(each)}
    on_bad = [each for each in samples if each.is_current and (each.environment, each.position) in bad]
    seeing = {each.tests for each in failures if each.is_current}
    blind = {each.tests for each in on_bad if each.found.passed} - seeing
    is_strict = cache(partial(_is_strict, _standards([each for each in failures if each.is_current])))

    def is_trusted(sample: Sample) -> bool:
        return sample.tests not in blind and (not sample.found.passed or is_strict(sample.found))

    misses = [each for each in on_bad if each.found.passed and is_trusted(each)]
    needed = math.ceil(STREAK_PER_MISS * len(misses) / max(sum(each.is_current for each in failures), 1))
    mildest = min((each.found.max_abs or 0.0 for each in misses), default=0.0)
    found: dict[Health, list[Sample]] = {health: [] for health in Health}
    for environment, there in by_environment.items():
        bad_here = {position for where, position in bad if where == environment}
        rest = [each for each in there if each.is_current and each.position not in bad_here]
        sound = [each for each in rest if (environment, each.position) not in troubled]
        trusted = [each for each in sound if is_trusted(each)]
        lucky = _within_luck(trusted, bad_here, needed)
        if not bad_here:  # the bug may be here too, and have had too few chances to show
            suspect = {position for _, position in bad}
            lucky = suspect if sum(each.position in suspect for each in trusted) < needed else set()
        # A revision whose errors are all far below those of the bug's lucky passes needs no more proof.
        lucky &= {each.position for each in trusted if FACTOR * (each.found.max_abs or 0.0) >= mildest}
        found[Health.OTHER] += [each for each in rest if (environment, each.position) in troubled]
        found[Health.LOOSENED] += [each for each in sound if not is_trusted(each)]
        for each in trusted:
            found[Health.LUCKY if each.position in lucky else Health.HEALTHY].append(each)
    for each in on_bad:
        found[Health.OTHER if _is_grave(each) and not each.is_the_bug else Health.BUG].append(each)
    return found


def under_the_newest_test(chosen: Sequence[Sample], samples: Sequence[Sample]) -> list[Measured]:
    """Unless the case pins both bounds, its present tolerance is that of the newest tests, which may have changed."""
    own = (each for each in reversed(samples) if each.is_current and not each.is_crossed and each.found.measures)
    newest = max(own, key=attrgetter("position"), default=None)
    if newest is None or None not in newest.found.tolerance[:2]:
        return [each.found for each in chosen]
    held = cache(lambda found: found.held_as(newest.found) if found.tolerance == newest.found.tolerance else found)
    return [each.found if each.tests == newest.tests else held(each.found) for each in chosen]


def _is_grave(sample: Sample) -> bool:
    return not (sample.found.passed or sample.found.is_rounding)


def _with_hidden_checks(samples: Sequence[Sample]) -> list[Sample]:
    """A test stops at a failed assertion. It had no more to make only if it made as many as its passes do."""
    most: dict[str, int] = {}
    for each in samples:
        if each.is_current and each.found.passed:
            most[each.tests] = max(most.get(each.tests, 0), each.found.made)
    cut_short = cache(lambda found: replace(found, is_whole=False))
    return [
        replace(each, found=cut_short(each.found))
        if each.found.may_have_stopped and each.found.made < most.get(each.tests, math.inf)
        else each
        for each in samples
    ]


def _failures_of_the_bug(there: Sequence[Sample]) -> list[Sample]:
    """On one environment. Rounding is a bug too, if other revisions show that the code can do better."""
    grave = [each for each in there if _is_grave(each) and each.is_the_bug]
    troubled = {each.position for each in there if _is_grave(each)}
    rest = [each for each in there if each.is_current and each.position not in troubled]
    rounding = [each for each in rest if each.found.is_rounding]
    if not rounding or _is_avoidable(rounding, rest):
        return grave + rounding
    levels = _grouped([each for each in rest if each.found.max_abs is not None], attrgetter("position"))
    errors = {position: [each.found.max_abs or 0.0 for each in runs] for position, runs in levels.items()}
    best = min((max(each) for each in errors.values() if len(each) >= RUNS_OF_A_LEVEL), default=math.inf)
    return grave + [each for each in rounding if median(errors.get(each.position, [0.0])) > LEAP * best]


def _is_avoidable(rounding: Sequence[Sample], there: Sequence[Sample]) -> bool:
    """Whether some revisions in a row have passed the same limits too often for luck."""
    failed = [alike[0] for alike in _standards(rounding)]
    is_within = cache(lambda found: found.passed and bool(failed) and all(_meets(found, each) for each in failed))
    over = Counter(each.position for each in there if not is_within(each.found))
    misses = sum(each.position in over and is_within(each.found) for each in there)
    # The first failure on a revision is why it was run again, so only the others measure the rate.
    needed = max(STREAK_PER_MISS * (misses + 1) / (over.total() - len(over) + 1), RUNS_OF_A_LEVEL)
    in_order = sorted(each.position for each in there)
    return any(not is_over and len(list(row)) >= needed for is_over, row in groupby(in_order, over.__contains__))


def _is_strict(standards: Sequence[Sequence[Measure]], found: Measured) -> bool:
    """Whether a pass met the limits that the bug failed, or else has limits that the bug would fail too."""
    for alike in standards:
        own = found.by_place.get(alike[0].place)
        if own is None:
            if 0 < found.made < KEPT and UNMEASURED not in found.measures:  # the check is gone
                return False
        elif not (_meets(found, alike[0]) or all(own.limits and each.passes(own.limits) is False for each in alike)):
            return False
    return True


def _standards(failures: Sequence[Sample]) -> list[list[Measure]]:
    """The comparisons that failed in the newest of these, grouped by their place and their limits."""
    newest = sorted(failures, key=attrgetter("position"))[-STANDARDS:]
    failed = (each for run in newest for each in run.found.measures if not each.passed and each.place and each.limits)
    return list(_grouped(failed, attrgetter("place", "limits")).values())


def _meets(found: Measured, failed: Measure) -> bool:
    """Whether its comparison in that place is within the limits of the one that failed."""
    own = found.by_place.get(failed.place)
    if own is None or failed.limits is None:
        return False
    return own.limits == failed.limits or bool(replace(own, follows=True).passes(failed.limits))


def _within_luck(passes: Sequence[Sample], bad: set[int], needed: int) -> set[int]:
    """The positions that have too few passes between them and a revision with the bug, on either side."""
    counts, lucky = Counter(position for position, _ in {(each.position, each.seed) for each in passes}), set()
    for is_backward in (False, True):
        since = math.inf
        for position in sorted({*counts, *bad}, reverse=is_backward):
            since = 0 if position in bad else since + counts[position]
            if since < needed:
                lucky.add(position)
    return lucky


def _grouped(items: Iterable[Item], key: Callable[[Item], Any]) -> dict[Any, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
