"""Where one case stands on one environment, and which runs would tell more.

Nothing is remembered between calls: each looks at the evidence and asks for the first thing that is missing.
"""

from collections.abc import Callable

from tracker.policy import bisection, luck, probing
from tracker.policy.evidence import Evidence, Seen, Tally
from tracker.policy.terms import PROBES, Assessment, Purpose, Setting, Span, Status, Want

LARGEST_BATCH = 64
MOST_STEPS_BACK = 10  # from a tip that does not build
TRIES_ON_KNOWN_BAD = 100


def conclude(
    assessment: Assessment,
    own: Evidence,
    setting: Setting,
    deciding: Evidence,
    find_break: Callable[[], Span | Want | None],
) -> Assessment:
    """Adds what is due besides the verdict, and drops what cannot be afforded. The verdict rests on `deciding`."""
    assessment.tip_run = _tip_run(own, setting)
    assessment.behind = assessment.tip_run is not None and not setting.outrun
    if assessment.status is not Status.CHECKING and assessment.wanted is None:
        assessment.wanted = _known_bad_run(own, setting)
        # With nothing more urgent to run, find out when the failures began.
        if not assessment.wanted and (assessment.confirmed or assessment.fixed):
            found = find_break()
            assessment.broken, assessment.wanted = (found, None) if isinstance(found, Span) else (None, found)
    _keep_within_budgets(assessment, deciding, setting)
    if assessment.behind:
        assessment.wanted = assessment.closing_run = None
    return assessment


def _tip_run(evidence: Evidence, setting: Setting) -> Want | None:
    for position in range(setting.tip, max(setting.tip - MOST_STEPS_BACK, -1), -1):
        if position == evidence.head:
            return None
        if position not in setting.unbuildable:
            return None if position in evidence.tallies else Want(Purpose.HEAD, position)
    return None


def judge(evidence: Evidence, setting: Setting, head: int | None = None) -> Assessment:
    """At the newest revision that gave evidence, unless told another."""
    head = evidence.head if head is None else head
    if head is None:
        return Assessment(Status.NO_EVIDENCE if evidence.tallies else Status.UNTESTED)
    tally = evidence.tallies[head]
    if tally.failures:
        return _judge_failure(evidence, head)
    if tally.latest is Seen.OTHER_FAILURE and tally.other_failures == 1:
        return Assessment(Status.FAILING_DIFFERENTLY, head, wanted=Want(Purpose.CONFIRM, head))
    if tally.other_failures > 1:
        return _look_beneath(Assessment(Status.FAILING_DIFFERENTLY, head), evidence, setting, head)
    if tally.latest is not Seen.PASS:
        return _look_beneath(Assessment(Status.NO_EVIDENCE, head), evidence, setting, head)
    least = luck.STREAK_AFTER_STRAY if luck.has_strayed(evidence) else 0
    assessment = Assessment(
        Status.CHECKING,
        head,
        streak=sum(tally.streak for tally in _streak(evidence, head)),
        streak_needed=max(least, luck.streak_needed(evidence, setting.base_streak)),
    )
    if evidence.bad:
        _judge_fix(assessment, evidence, setting, head)
    else:
        assessment.wanted = _search(evidence, setting, head) or streak_run(assessment, assessment.streak_needed)
        assessment.status = Status.CHECKING if assessment.wanted else Status.NEVER_FAILED
    return assessment


def _judge_failure(evidence: Evidence, head: int) -> Assessment:
    _, first_bad = bisection.latest_stretch(evidence)
    if any(evidence.tallies[position].repeat_failures for position in evidence.above(first_bad - 1)):
        return Assessment(Status.FAILING, head, confirmed=True)
    tally = evidence.tallies[head]
    tries = luck.tries_for_failures(evidence, tally, 1, luck.TRIES_TO_REPEAT)
    can_try = tries > 0 and tally.latest is not Seen.INCONCLUSIVE
    return Assessment(Status.FAILING, head, wanted=Want(Purpose.CONFIRM, head, tries) if can_try else None)


def _look_beneath(assessment: Assessment, evidence: Evidence, setting: Setting, head: int) -> Assessment:
    """The head says nothing of the bug, which may have come back just before it."""
    unusable = bisection.unusable(evidence, setting)
    known = next((at for at in reversed(evidence.below(head)) if at not in unusable), None)
    if known is None:
        return assessment
    if evidence.tallies[known].failures:
        beneath = _judge_failure(evidence, known)
        assessment.confirmed, assessment.wanted = beneath.confirmed, beneath.wanted
        return assessment
    wall = min((at for at in unusable if at > known), default=head)
    if (position := probing.between(known, wall, unusable, setting.built)) is not None:
        assessment.wanted = Want(Purpose.BISECT, position)
    return assessment


def _judge_fix(assessment: Assessment, evidence: Evidence, setting: Setting, head: int) -> None:
    """Cheap doubts first: is the pass luck, did the machine change, where is the fix, how often did it fail before?"""
    runnable = (at for at in reversed(evidence.bad) if evidence.tallies[at].latest is not Seen.INCONCLUSIVE)
    control = next(runnable, None)
    assessment.control = evidence.bad[-1] if control is None else control
    if control is None:
        assessment.status = Status.NO_CONTROL
        return
    tally, patience = evidence.tallies[control], luck.patience(evidence)
    if tally.misses >= patience:
        assessment.status = Status.CONTROL_PASSED
        return

    def control_run(failures: int = 1) -> Want:
        return Want(Purpose.CONTROL, control, luck.tries_for_failures(evidence, tally, failures, patience))

    since = [evidence.tallies[at] for at in evidence.above(evidence.bad[-1]) if evidence.tallies[at].passes]
    failed_since_first_pass = tally.failed_at > min(later.first_passed_at for later in since)
    if want := streak_run(assessment, assessment.streak_needed):
        assessment.wanted = want
    elif not failed_since_first_pass or (tally.misses and not luck.is_flaky(evidence)):
        assessment.wanted = control_run()
    elif isinstance(fix := bisection.find_fix(evidence, setting, head), Want):
        assessment.wanted = fix
    elif want := bisection.probe_reverts(evidence, setting.reverts_of(fix)):
        assessment.wanted = want
    elif tally.repeat_failures < luck.FAILURES_TO_MEASURE:
        assessment.wanted = control_run(luck.FAILURES_TO_MEASURE - tally.repeat_failures)
    elif want := _run_against_flakes(assessment, evidence, setting, head):
        assessment.wanted = want
    else:
        assessment.status, assessment.fixed = Status.FIXED, fix
        if not evidence.tallies[head].streak:
            assessment.closing_run = Want(Purpose.STREAK, head)
        elif tally.controlled_at < max(later.last_passed_at for later in since):
            assessment.closing_run = control_run()


def _streak(evidence: Evidence, head: int) -> list[Tally]:
    """Of the newest revisions, back to the last failure of any kind."""
    tallies = [evidence.tallies[head]]
    for position in [] if tallies[0].other_failures else reversed(evidence.below(head)):
        tally = evidence.tallies[position]
        if tally.failures or tally.other_failures:
            break
        tallies.append(tally)
    return tallies


def _run_against_flakes(assessment: Assessment, evidence: Evidence, setting: Setting, head: int) -> Want | None:
    seconds = sum(tally.streak_seconds for tally in _streak(evidence, head))
    allowed = min(setting.flake_seconds, setting.budget_seconds / 2)
    needed = luck.streak_against_flakes(assessment.streak, seconds, allowed)
    assessment.streak_needed = max(assessment.streak_needed, needed)
    return streak_run(assessment, assessment.streak_needed)


def streak_run(assessment: Assessment, needed: int) -> Want | None:
    if assessment.head is None or assessment.streak >= needed:
        return None
    # Small batches at first: a flaky case soon fails, and the rest of its batch is wasted.
    return Want(Purpose.STREAK, assessment.head, min(needed - assessment.streak, max(assessment.streak, 5)))


def _search(evidence: Evidence, setting: Setting, head: int) -> Want | None:
    """Look for a revision that shows the bug, for a case that has never failed here."""
    if want := _known_bad_run(evidence, setting):
        return want
    if not setting.search_probes:
        return None
    if setting.known_bad is not None:
        tally = evidence.at(setting.known_bad)
        if tally.latest is Seen.PASS and tally.misses < TRIES_ON_KNOWN_BAD:
            tries = luck.tries_for_failures(evidence, tally, 1, TRIES_ON_KNOWN_BAD)
            return Want(Purpose.SEARCH, setting.known_bad, tries)
    if evidence.revisions_probed >= setting.search_probes:
        return None
    start = min(head, next((at for at in (setting.known_bad, setting.reported) if at is not None), head))
    unusable = bisection.unusable(evidence, setting)
    tried = sorted(at for at in unusable.union(evidence.positions) if at <= head)
    position = probing.anywhere(start, tried, unusable, setting.built)
    return None if position is None else Want(Purpose.SEARCH, position)


def _known_bad_run(evidence: Evidence, setting: Setting) -> Want | None:
    position = setting.known_bad
    if position is None or position in evidence.tallies or position in setting.unbuildable:
        return None
    return Want(Purpose.SEARCH, position)


def _keep_within_budgets(assessment: Assessment, evidence: Evidence, setting: Setting) -> None:
    want = assessment.wanted
    if want is None:
        return
    seconds_left = setting.budget_seconds - evidence.extra_seconds
    is_new_build = want.purpose in PROBES and want.position not in setting.built
    if seconds_left <= 0 and want.purpose is not Purpose.CROSSING:
        refusal = Status.OVER_BUDGET
    elif (is_new_build or want.purpose is Purpose.CROSSING) and not setting.may_build:
        refusal = Status.AWAITING_BUILDS
    else:
        affordable = int(seconds_left / evidence.seconds_per_run) if evidence.seconds_per_run else want.runs
        assessment.wanted = want._replace(runs=max(1, min(want.runs, affordable, LARGEST_BATCH)))
        return
    assessment.wanted = None
    if assessment.status is Status.CHECKING:
        assessment.status = refusal
