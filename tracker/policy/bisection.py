"""Naming the revision that fixed a case, and the one that broke it.

One failure proves a revision bad. Passes are provisional: a few steer the search, and the last candidate gets many.
Should it fail after all, it is simply bad from then on, and the search goes on from there.
"""

from bisect import bisect_right
from collections.abc import Sequence

from tracker.policy import luck, probing
from tracker.policy.evidence import Evidence, Seen
from tracker.policy.terms import Purpose, Setting, Span, Want


def find_fix(evidence: Evidence, setting: Setting, head: int) -> Span | Want:
    """For a case that passes at the head and has failed before."""
    last_bad, enough = evidence.bad[-1], luck.passes_to_probe(evidence)
    good = next((at for at in evidence.above(last_bad) if _is_good(evidence, at, enough)), head)
    return _narrow(evidence, setting, bad=last_bad, good=good) or Span(last_bad + 1, good)


def probe_reverts(evidence: Evidence, suspects: Sequence[int]) -> Want | None:
    """Between two revisions that pass, the fix may have been reverted and landed again. Newest first."""
    enough = luck.passes_to_probe(evidence)
    for position in sorted(suspects, reverse=True):
        tally = evidence.at(position)
        if position not in evidence.tallies or (tally.latest is Seen.PASS and tally.passes < enough):
            return _probe(evidence, position)
    return None


def find_break(evidence: Evidence, setting: Setting) -> Span | Want | None:
    """Where the latest stretch of failures began. None when no earlier revision is found to pass."""
    good, first_bad = latest_stretch(evidence)
    if want := _above_known_bad(evidence, setting, first_bad):
        return want
    if good is None:
        position = probing.before(first_bad, evidence.bad[-1], unusable(evidence, setting), setting.built)
        return None if position is None else _probe(evidence, position)
    if want := _narrow(evidence, setting, bad=first_bad, good=good):
        return want
    # How much those passes are worth depends on how often the case fails.
    missing = luck.FAILURES_TO_MEASURE + 1 - evidence.failures
    tally = evidence.tallies[first_bad]
    if missing > 0 and tally.latest is not Seen.INCONCLUSIVE:
        tries = luck.tries_for_failures(evidence, tally, missing, luck.patience(evidence))
        return Want(Purpose.BISECT, first_bad, tries) if tries > 0 else None
    return Span(good + 1, first_bad)


def latest_stretch(evidence: Evidence) -> tuple[int | None, int]:
    """The newest good revision that a bad one follows, if any, and the first bad revision after it."""
    enough = luck.passes_to_probe(evidence)
    good = next((at for at in reversed(evidence.below(evidence.bad[-1])) if _is_good(evidence, at, enough)), None)
    return good, evidence.bad[0 if good is None else bisect_right(evidence.bad, good)]


def unusable(evidence: Evidence, setting: Setting) -> set[int]:
    """Revisions to step round: they do not build, do not run the case, or fail in another way."""
    tried = {at for at, tally in evidence.tallies.items() if not tally.failures and tally.latest is not Seen.PASS}
    return tried | {at for at in setting.unbuildable if at not in evidence.tallies}


def _above_known_bad(evidence: Evidence, setting: Setting, first_bad: int) -> Want | None:
    """A revision known from a report may be of an earlier stretch, with a fix since. So step back towards it."""
    known_bad = setting.known_bad
    if known_bad is None or not first_bad <= known_bad < evidence.bad[-1]:
        return None
    frontier = evidence.bad[bisect_right(evidence.bad, known_bad)]
    position = frontier - max(1, 2 * (evidence.bad[-1] - frontier))
    return _probe(evidence, position) if position > known_bad and position not in unusable(evidence, setting) else None


def _narrow(evidence: Evidence, setting: Setting, bad: int, good: int) -> Want | None:
    low, high = sorted((bad, good))
    if high - low > 1:
        position = probing.between(low, high, unusable(evidence, setting), setting.built)
        if position is not None:
            return _probe(evidence, position)
    missing = luck.passes_to_name(evidence) - evidence.tallies[good].passes
    return Want(Purpose.BISECT, good, min(missing, 4 * evidence.tallies[good].passes)) if missing > 0 else None


def _probe(evidence: Evidence, position: int) -> Want:
    return Want(Purpose.BISECT, position, luck.passes_to_probe(evidence) - evidence.at(position).passes)


def _is_good(evidence: Evidence, position: int, passes: int) -> bool:
    tally = evidence.tallies[position]
    return tally.latest is Seen.PASS and not tally.failures and tally.passes >= passes
