"""The status that one test's runs give a case on one environment, and which runs would tell more.

Nothing is remembered between calls: each looks at the evidence and asks for the first thing that is missing.
"""

from collections.abc import Callable
from itertools import islice

from tracker.policy import bisection, luck, releases
from tracker.policy.evidence import Evidence, Meaning, Tally
from tracker.policy.types import PASSING, PROBES, Assessment, Context, Purpose, Span, Status, Want

LARGEST_BATCH = 64
MOST_STEPS_BACK = 10  # from a tip that does not build


def judge(evidence: Evidence, context: Context, head: int | None = None) -> Assessment:
    """The status at the newest revision that gave evidence, or at `head` if that is given."""
    head = evidence.head if head is None else head
    if head is None:
        return Assessment(Status.NO_EVIDENCE if evidence.tallies else Status.UNTESTED)
    tally = evidence.tallies[head]
    if tally.failures:
        return _judge_failure(evidence, head)
    if tally.latest is Meaning.OTHER_FAILURE and tally.other_failures == 1:
        return Assessment(Status.FAILING_DIFFERENTLY, head, wanted=Want(Purpose.CONFIRM, head))
    if tally.other_failures > 1:
        return _look_before_head(Assessment(Status.FAILING_DIFFERENTLY, head), evidence, context, head)
    if tally.latest is Meaning.NOT_RUN and evidence.has_unproven and not evidence.bad:
        return Assessment(Status.NO_EVIDENCE, head, wanted=_search(evidence, context, head))
    if tally.latest is not Meaning.PASS:
        return _look_before_head(Assessment(Status.NO_EVIDENCE, head), evidence, context, head)
    least = luck.STREAK_AFTER_ANOTHER_FLAKE if luck.has_another_flake(evidence) else 0
    assessment = Assessment(
        Status.CHECKING,
        head,
        streak=sum(tally.streak for tally in _streak(evidence, head)),
        streak_needed=max(least, luck.streak_needed(evidence, context.base_streak)),
    )
    if evidence.bad:
        _judge_fix(assessment, evidence, context, head)
    else:
        assessment.wanted = _search(evidence, context, head) or streak_run(assessment, assessment.streak_needed)
        assessment.status = Status.CHECKING if assessment.wanted else Status.NEVER_FAILED
    return assessment


def _judge_failure(evidence: Evidence, head: int) -> Assessment:
    _, first_bad = bisection.latest_stretch(evidence)
    if any(evidence.tallies[position].repeat_failures for position in evidence.above(first_bad - 1)):
        return Assessment(Status.FAILING, head, confirmed=True)
    tally = evidence.tallies[head]
    tries = luck.tries_for_failures(evidence, tally, 1, luck.TRIES_TO_REPEAT)
    can_try = tries > 0 and tally.latest is not Meaning.INCONCLUSIVE
    return Assessment(Status.FAILING, head, wanted=Want(Purpose.CONFIRM, head, tries) if can_try else None)


def _look_before_head(assessment: Assessment, evidence: Evidence, context: Context, head: int) -> Assessment:
    """The head says nothing of the bug, which may have come back just before it."""
    unusable = bisection.unusable(evidence, context)
    known = next((at for at in reversed(evidence.below(head)) if at not in unusable), None)
    if known is None:
        return assessment
    if evidence.tallies[known].failures:
        earlier = _judge_failure(evidence, known)
        assessment.confirmed, assessment.wanted = earlier.confirmed, earlier.wanted
        return assessment
    first_unusable = min((at for at in unusable if at > known), default=head)
    if (position := bisection.between(known, first_unusable, unusable, context.built)) is not None:
        assessment.wanted = Want(Purpose.BISECT, position)
    return assessment


def _judge_fix(assessment: Assessment, evidence: Evidence, context: Context, head: int) -> None:
    """The head passes, and an older revision failed. Ask for the cheapest runs that could still disprove a fix."""
    runnable = (at for at in reversed(evidence.bad) if evidence.tallies[at].latest is not Meaning.INCONCLUSIVE)
    control = min(runnable, key=context.withdrawn.__contains__, default=None)  # the newest that is still to be had
    assessment.control = evidence.bad[-1] if control is None else control
    if control is None:
        assessment.status = Status.NO_CONTROL
        return
    tally, misses_allowed = evidence.tallies[control], luck.misses_allowed(evidence)
    if tally.misses >= misses_allowed:
        assessment.status = Status.CONTROL_PASSED
        return

    def control_run(failures: int = 1) -> Want:
        return Want(Purpose.CONTROL, control, luck.tries_for_failures(evidence, tally, failures, misses_allowed))

    since = [evidence.tallies[at] for at in evidence.above(evidence.bad[-1]) if evidence.tallies[at].passes]
    failed_since_first_pass = tally.failed_at > min(later.first_passed_at for later in since)
    if want := streak_run(assessment, assessment.streak_needed):  # is the pass luck?
        assessment.wanted = want
    elif not failed_since_first_pass or (tally.misses and not luck.is_flaky(evidence)):
        assessment.wanted = control_run()  # did the machine change?
    elif isinstance(fix := bisection.find_fix(evidence, context, head), Want):
        assessment.wanted = fix  # where is the fix?
    elif want := bisection.probe_reverts(evidence, context.reverts_of(fix)):  # was it undone in between?
        assessment.wanted = want
    elif tally.repeat_failures < luck.FAILURES_TO_MEASURE:  # how often did it fail before?
        assessment.wanted = control_run(luck.FAILURES_TO_MEASURE - tally.repeat_failures)
    elif want := _run_against_flakes(assessment, evidence, context, head):  # has it only become rare?
        assessment.wanted = want
    else:
        assessment.status, assessment.fixed = Status.FIXED, fix
        if not evidence.tallies[head].streak:
            assessment.closing_run = Want(Purpose.STREAK, head)
        elif tally.controlled_at < max(later.last_passed_at for later in since):
            assessment.closing_run = control_run()


def _streak(evidence: Evidence, head: int) -> list[Tally]:
    """The tallies of the newest revisions, back to the last failure of any kind."""
    tallies = [evidence.tallies[head]]
    for position in [] if tallies[0].other_failures else reversed(evidence.below(head)):
        tally = evidence.tallies[position]
        if tally.failures or tally.other_failures:
            break
        tallies.append(tally)
    return tallies


def streak_run(assessment: Assessment, needed: int) -> Want | None:
    if assessment.head is None or assessment.streak >= needed:
        return None
    # Small batches at first: a flaky case soon fails, and the rest of its batch is wasted.
    return Want(Purpose.STREAK, assessment.head, min(needed - assessment.streak, max(assessment.streak, 5)))


def _run_against_flakes(assessment: Assessment, evidence: Evidence, context: Context, head: int) -> Want | None:
    seconds = sum(tally.streak_seconds for tally in _streak(evidence, head))
    allowed = min(context.flake_seconds, context.budget_seconds / 2)
    needed = luck.streak_against_flakes(assessment.streak, seconds, allowed)
    assessment.streak_needed = max(assessment.streak_needed, needed)
    return streak_run(assessment, assessment.streak_needed)


def _search(evidence: Evidence, context: Context, head: int) -> Want | None:
    """Look for a revision that shows the bug, for a case that has never failed here."""
    if want := _known_bad_run(evidence, context):
        return want
    if not context.search_probes:
        return None
    if context.known_bad is not None:
        tally = evidence.at(context.known_bad)
        if tally.latest is Meaning.PASS and tally.misses < context.tries_on_known_bad:
            tries = luck.tries_for_failures(evidence, tally, 1, context.tries_on_known_bad)
            return Want(Purpose.SEARCH, context.known_bad, tries)
    if evidence.revisions_probed >= context.search_probes:
        return None
    start = min(head, next((at for at in (context.known_bad, context.reported) if at is not None), head))
    unusable = bisection.unusable(evidence, context)
    tried = sorted(at for at in unusable.union(evidence.positions) if at <= head)
    position = bisection.anywhere(start, tried, unusable, context.built)
    if position is None:
        position = bisection.past_the_withdrawn(range(head), evidence, context)
    return None if position is None else Want(Purpose.SEARCH, position)


def _known_bad_run(evidence: Evidence, context: Context) -> Want | None:
    position = context.known_bad
    if position is None or position in evidence.tallies or position in context.unbuildable:
        return None
    return Want(Purpose.SEARCH, position)


def conclude(
    assessment: Assessment,
    own: Evidence,
    context: Context,
    deciding: Evidence,
    find_break: Callable[[], Span | Want | None],
) -> Assessment:
    """Add the runs that are due besides the verdict's, and drop those over budget. The verdict rests on `deciding`."""
    assessment.tip_run = _tip_run(own, context)
    assessment.behind = assessment.tip_run is not None and not context.outrun
    if context.finals and assessment.status in PASSING:
        releases.judge_finals(assessment, own, context)
    if assessment.status is not Status.CHECKING and assessment.wanted is None:
        assessment.wanted = _known_bad_run(own, context)
        # With nothing more urgent to run, find out when the failures began.
        if not assessment.wanted and (assessment.confirmed or assessment.fixed):
            found = find_break()
            assessment.broken, assessment.wanted = (found, None) if isinstance(found, Span) else (None, found)
    _keep_within_budgets(assessment, deciding, context)
    if assessment.behind:
        assessment.wanted = assessment.closing_run = None
    return assessment


def _tip_run(evidence: Evidence, context: Context) -> Want | None:
    newest_first = (at for at in range(context.tip, -1, -1) if at == evidence.head or at not in context.withdrawn)
    for position in islice(newest_first, MOST_STEPS_BACK):
        if position == evidence.head:
            return None
        if position not in context.unbuildable:
            return None if position in evidence.tallies else Want(Purpose.HEAD, position)
    return None


def _keep_within_budgets(assessment: Assessment, evidence: Evidence, context: Context) -> None:
    want = assessment.wanted
    if want is None:
        return
    seconds_left = context.budget_seconds - evidence.extra_seconds
    is_new_build = want.purpose in PROBES and want.position not in context.built
    if seconds_left <= 0 and want.purpose is not Purpose.CROSSING:
        refusal = Status.OVER_BUDGET
    elif (is_new_build or want.purpose is Purpose.CROSSING) and not context.may_build:
        refusal = Status.AWAITING_BUILDS
    else:
        affordable = int(seconds_left / evidence.seconds_per_run) if evidence.seconds_per_run else want.runs
        assessment.wanted = want._replace(runs=max(1, min(want.runs, affordable, LARGEST_BATCH)))
        return
    assessment.wanted = None
    if assessment.status is Status.CHECKING:
        assessment.status = refusal
