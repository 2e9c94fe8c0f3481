"""The rules for a package whose pre-releases are followed.

Its head is then seldom what users get. Final releases are cut from branches of their own, so one may lack a fix that
the nightlies before it have, and may never have had their bug. Each must speak for itself.
"""

from collections.abc import Iterator

from tracker.policy import bisection, luck
from tracker.policy.evidence import Evidence, Meaning
from tracker.policy.types import Assessment, Context, Purpose, Span, Status, Want

MOST_FINALS_TRIED = 3  # from the newest back, for one that runs the case


def judge_finals(assessment: Assessment, evidence: Evidence, context: Context) -> None:
    """Add what the final releases say to an assessment whose head passes, or else the runs that would tell."""
    assessment.failing_final = _failing_final(evidence, context)
    if assessment.wanted:
        return
    if want := next(_runs_due(assessment, evidence, context), None):
        assessment.wanted = want
        if assessment.status in (Status.FIXED, Status.NEVER_FAILED):
            assessment.status = Status.CHECKING
    elif assessment.fixed:
        assessment.released = _released(assessment.fixed, evidence, context)
        assessment.awaits_nightly = _awaits_nightly(evidence, context)


def untried_final(evidence: Evidence, context: Context) -> int | None:
    """The newest final release, if it was tried to no avail, as when its wheels were yet to be uploaded."""
    newest = context.finals[-1] if context.finals else None
    return newest if newest in evidence.tallies and evidence.tallies[newest].latest is Meaning.INCONCLUSIVE else None


def _failing_final(evidence: Evidence, context: Context) -> int | None:
    """The newest that gave an answer, if that was a failure."""
    for position in reversed(context.finals):
        tally = evidence.at(position)
        if tally.failures or (tally.other_failures > 1 and position == context.finals[-1]):
            return position
        if tally.latest is Meaning.PASS:
            break
    return None


def _runs_due(assessment: Assessment, evidence: Evidence, context: Context) -> Iterator[Want]:
    """On the newest final release, and on the first that should hold the fix."""
    unusable = bisection.unusable(evidence, context)
    fix = assessment.fixed
    since_fix = [at for at in context.finals if fix and at >= fix.last]
    for finals in (context.finals[::-1][:MOST_FINALS_TRIED], since_fix):
        for position in finals:
            tally = evidence.at(position)
            if tally.latest is Meaning.OTHER_FAILURE and tally.other_failures == 1:
                yield Want(Purpose.CONFIRM, position)
            if position in unusable:
                continue
            if not tally.failures:
                missing = (luck.passes_to_name(evidence) if fix else 1) - tally.passes
            elif tally.repeat_failures or tally.latest is Meaning.INCONCLUSIVE:
                missing = 0
            else:
                missing = luck.tries_for_failures(evidence, tally, 1, luck.TRIES_TO_REPEAT)
            if missing > 0:
                yield Want(Purpose.CONFIRM, position, missing)
            break


def _released(fix: Span, evidence: Evidence, context: Context) -> Span | None:
    """The final releases among which the fix first reached users."""
    finals = [at for at in context.finals if at >= fix.first]
    good = next((at for at in finals if at >= fix.last and bisection.is_good(evidence, at, 1)), None)
    return None if good is None else Span(finals[0], good)


def _awaits_nightly(evidence: Evidence, context: Context) -> bool:
    """Only nightlies had the bug, and none has passed since. A release that passes may be older code than they are."""
    _, first_bad = bisection.latest_stretch(evidence)
    if not context.nightlies.issuperset(at for at in evidence.bad if at >= first_bad):
        return False
    return not any(at in context.nightlies and evidence.tallies[at].passes for at in evidence.above(evidence.bad[-1]))
