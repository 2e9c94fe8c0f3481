"""The tolerance that a case's healthy runs ask for, and what it would make of the bug's runs.

A few ways of loosening or tightening are tried. Each candidate is rounded first and judged afterwards, run by run, so
what is said of it holds for the very numbers that a person would type.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from decimal import ROUND_CEILING, Context, Decimal
from enum import StrEnum
from functools import partial
from statistics import median
from typing import Any, NamedTuple

from tracker.policy.margins import Measure
from tracker.policy.measured import Measured, limits_for
from tracker.policy.tolerance import Tolerance

ROOMS = (2.0, 1.5, 1.2)  # times the tightest tolerance, since the next seed may be worse than any so far
MOST_RTOL = 0.1  # more would pass results that are plainly wrong
TWO_DIGITS = Context(prec=2, rounding=ROUND_CEILING)

Family = Callable[[float], Tolerance | None]  # gives the tolerance that leaves this much room


class Verdict(StrEnum):
    KEEP = "keep"
    LOOSEN = "loosen"  # healthy runs fail
    TIGHTEN = "tighten"  # the bug passes
    OVERLAP = "overlap"  # what passes the healthy runs may pass the bug too
    UNKNOWN = "unknown"


class Tally(NamedTuple):
    passes: int
    fails: int
    unknown: int

    @classmethod
    def of(cls, runs: Counter[Measured], tolerance: Tolerance) -> "Tally":
        verdicts: Counter[bool | None] = Counter()
        for run, times in runs.items():
            verdicts[run.passes(tolerance)] += times
        return cls(verdicts[True], verdicts[False], verdicts[None])


class Option(NamedTuple):
    """A tolerance, and how the runs would end at it."""

    tolerance: Tolerance
    healthy: Tally
    bug: Tally


class Advice(NamedTuple):
    verdict: Verdict
    present: Option
    tightest: Option | None = None  # that is sure to pass the healthy runs
    advised: Option | None = None  # only to loosen or to tighten


def advise(present: Tolerance, healthy_runs: Sequence[Measured], bug_runs: Sequence[Measured]) -> Advice:
    healthy, bug = Counter(healthy_runs), Counter(bug_runs)

    def judged(tolerance: Tolerance) -> Option:
        return Option(tolerance, Tally.of(healthy, tolerance), Tally.of(bug, tolerance))

    def merit(option: Option) -> tuple[int, ...]:
        return -option.healthy.fails, option.healthy.passes, option.bug.fails

    now = judged(present)
    families = list(_families(present, _measures(present, healthy), _measures(present, bug)))
    tight = [(judged(tolerance), family) for family in families if (tolerance := family(1.0))]
    if not tight:
        return Advice(Verdict.UNKNOWN, now)
    # Of equals `max` takes the first, which is the likeliest family with the most room.
    tightest = max((option for option, _ in tight), key=merit)
    roomy = (judged(tolerance) for room in ROOMS for _, family in tight if (tolerance := family(room)))
    best = max(roomy, key=merit, default=tightest)
    if best.healthy.fails:
        return Advice(Verdict.UNKNOWN, now)
    if now.healthy.fails:
        is_safe = best.bug.fails >= now.bug.fails and (best.bug.fails > 0 or not bug)
        return Advice(Verdict.LOOSEN, now, tightest, best) if is_safe else Advice(Verdict.OVERLAP, now, tightest)
    # With only one bound pinned, nothing is known of runs at another tolerance, however large their error.
    may_slip = now.bug.passes or (now.bug.unknown and (present.rtol is None) == (present.atol is None))
    if may_slip and best.bug.fails > now.bug.fails and best.healthy.passes >= now.healthy.passes:
        return Advice(Verdict.TIGHTEN, now, tightest, best)
    return Advice(Verdict.OVERLAP if now.bug.passes else Verdict.KEEP, now, tightest)


def _measures(present: Tolerance, runs: Counter[Measured]) -> list[Measure]:
    """Those that a tolerance has a say in."""
    return [each for run in runs if run.is_masked_as(present) for each in run.measures if each.follows is not False]


def _families(present: Tolerance, healthy: Sequence[Measure], bug: Sequence[Measure]) -> Iterator[Family]:
    """The likeliest to suit comes first."""
    known = [each for each in healthy if each.max_abs is not None or each.used is not None]
    if not known:
        return
    if present.criteria and present.criteria.keys() != {"mask"}:
        yield _scaling(present, known, bug)
        return
    # Where each assertion has a tolerance of its own, start from the one that is under most strain.
    strained = max(known, key=lambda each: each.used or 0).limits
    own = (strained.rtol, strained.atol) if strained else (0.0, 0.0)
    rtol, atol = (theirs if ours is None else ours for ours, theirs in zip(present[:2], own, strict=True))
    start = Tolerance(rtol, atol, present.criteria)
    scaling, by_atol = _scaling(start, known, bug), _by_atol(start, known, bug)
    # Scaling keeps the test's own balance. But errors at values near zero would ask for a huge rtol.
    size = median([each.typical_size for each in known if each.typical_size] or [1.0])
    allows = [(each.atol or 0) + (each.rtol or 0) * size if each else math.inf for each in (scaling(1), by_atol(1))]
    yield from (scaling, by_atol) if allows[0] <= 2 * allows[1] else (by_atol, scaling)
    if rtol:
        yield _by_atol(start._replace(rtol=0.0), known, bug)


def _scaling(start: Tolerance, healthy: Sequence[Measure], bug: Sequence[Measure]) -> Family:
    """Every limit allows the same multiple of what it does now."""
    shares = [share for each in healthy if (share := each.most_used(limits_for(each, start))) < math.inf]
    if not shares:
        return lambda room: None
    least = max(shares)
    floor = least or _below_all(each.least_used(*limits_for(each, start)[:2]) for each in bug)

    def family(room: float) -> Tolerance | None:
        scaled = _scaled(start, least if room == 1 else floor * room)
        return scaled if (scaled.rtol or 0) <= max(MOST_RTOL, start.rtol or 0) else None

    return family


def _by_atol(start: Tolerance, healthy: Sequence[Measure], bug: Sequence[Measure]) -> Family:
    """rtol stays, and atol makes up the rest."""
    rtol = start.rtol or 0.0

    def family(room: float) -> Tolerance | None:
        needs = [need for each in healthy if (need := each.least_atol(rtol, room)) < math.inf]
        if not needs:
            return None
        least = max(needs) or (0.0 if room == 1 or rtol else room * _below_all(each.max_abs or 0 for each in bug))
        return start._replace(atol=_up(least))

    return family


def _below_all(errors: Iterator[float]) -> float:
    """Where healthy runs are exact, no multiple of their error leaves room. So go by the bug's."""
    return min((error for error in errors if 0 < error < math.inf), default=0.0) / (2 * ROOMS[0])


def _scaled(tolerance: Tolerance, factor: float) -> Tolerance:
    rules = tolerance.rules
    times = partial(_limits_times, factor=factor)
    criteria = tolerance.criteria and times(tolerance.criteria)
    if criteria and rules.outputs:
        criteria["outputs"] = {name: times(own) for name, own in criteria["outputs"].items()}
    if not rules.elementwise:  # to give rtol or atol would make them decide
        return tolerance._replace(criteria=criteria)
    return Tolerance(_up((tolerance.rtol or 0) * factor), _up((tolerance.atol or 0) * factor), criteria)


def _limits_times(limits: dict[str, Any], factor: float) -> dict[str, Any]:
    noise = max(factor, 1e-6)  # no SNR is enough for an exact result
    ways: dict[str, Callable[[float], float]] = {
        "rtol": lambda rtol: _up(rtol * factor),
        "atol": lambda atol: _up(atol * factor),
        "min_cosine": lambda least: max(float(1 - Decimal(repr(_up(max((1 - least) * factor, 1e-9))))), -1.0),
        "min_snr": lambda least: math.floor(10 * (least - 20 * math.log10(noise)) - 1e-6) / 10,
    }
    return {name: ways[name](value) if name in ways and value is not None else value for name, value in limits.items()}


def _up(value: float) -> float:
    """To two digits."""
    return float(TWO_DIGITS.create_decimal(repr(value)))
