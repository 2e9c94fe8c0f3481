"""How far a bisection has got, for people to read. It decides nothing."""

from enum import StrEnum
from itertools import pairwise
from typing import NamedTuple

from tracker.policy import bisection, luck
from tracker.policy.evidence import Evidence
from tracker.policy.types import PROBES, Context, Purpose, Span, Want


class Sought(StrEnum):
    FIX = "fix"
    BREAK = "break"
    FAILURE = "failure"  # any revision that shows the bug


class Progress(NamedTuple):
    sought: Sought
    position: int  # that is being tried
    suspects: Span | None = None  # unknown until one revision has passed and another has failed
    builds_left: int | None = None  # at most, after the one that is being tried


def progress(evidence: Evidence, context: Context, want: Want | None) -> Progress | None:
    """None unless these runs are to try a revision that is not yet known to be good or bad."""
    if want is None or want.purpose not in PROBES or want.purpose is Purpose.HISTORY:
        return None
    at, enough = want.position, luck.passes_to_probe(evidence)
    if want.purpose is Purpose.SEARCH:
        return _of_a_search(evidence, context, at)
    bad = set(evidence.bad)
    known = [each for each in evidence.positions if each in bad or bisection.is_good(evidence, each, enough)]
    low = max((each for each in known if each <= at), default=None)
    high = min((each for each in known if each >= at), default=None)
    if high is None or (low in bad) == (high in bad):
        return None
    if low is None:
        return Progress(Sought.BREAK, at)
    free = {at, *context.built, *bisection.unusable(evidence, context)}
    ends = [low, *sorted(each for each in free if low < each < high), high]
    widest = max(end - start - 1 for start, end in pairwise(ends))
    return Progress(Sought.FIX if low in bad else Sought.BREAK, at, Span(low + 1, high), widest.bit_length())


def _of_a_search(evidence: Evidence, context: Context, at: int) -> Progress | None:
    """The reported revision is also tried before the tip has answered, and after it has failed. That is no search."""
    if evidence.bad or evidence.head is None:
        return None
    allowed = context.search_probes - evidence.revisions_probed - (at not in evidence.tallies)
    unbuilt = context.tip + 1 - len({at, *evidence.positions, *context.built, *context.unbuildable})
    return Progress(Sought.FAILURE, at, builds_left=max(min(allowed, unbuilt), 0))
