"""Why an issue stays open, in plain words, each with the action that clears it."""

from collections.abc import Sequence

from tracker.base.text import count
from tracker.models import Blocker, Case, Issue, Outgoing, Run, Thread
from tracker.models.bisections import GOALS
from tracker.models.projects import span_text
from tracker.policy.closing import Obstacle, Reason
from tracker.policy.luck import FAILURES_TO_MEASURE, is_flaky
from tracker.policy.types import Purpose, Status
from tracker.review.cases import CaseReview
from tracker.review.lifecycle import note
from tracker.review.references import obstacle_to_reference
from workers.protocol import Outcome

WAIT = "Nothing to do: the runs are queued."
MEND_OR_ACCEPT = "Mend that failure, or accept it as the bug."
MOST_CONSIDERED = 50  # of the newest failures, for one to suggest as the bug
FILES_NAMED = 3
CLOSED_UPSTREAM = "closed_upstream"  # a blocker's reason

# What only a person can clear, as against what more commits or runs will.
FOR_A_PERSON = frozenset(
    {
        *(Reason.NO_CASES, Reason.REOPENED_BY_PERSON, Reason.NO_REPRODUCER, Reason.UNAPPROVED, Reason.NO_ENVIRONMENT),
        *(Reason.NO_REFERENCE, Reason.TOLERANCE_CHANGED, Reason.OWN_REFERENCE, Reason.FAILURE_DROPPED),
        *(Status.UNPROVEN, Status.OVER_BUDGET, Status.CONTROL_PASSED, Status.NO_CONTROL, Status.NEVER_FAILED),
    }
)

PLAIN: dict[str, tuple[str, str]] = {
    Reason.NO_CASES: ("The issue has no case that counts.", "Add a case, or close the issue yourself."),
    Reason.HELD: ("A person put the issue on hold.", "Release the hold."),
    Reason.REOPENED_BY_PERSON: ("A person reopened the issue.", "Re-arm it to let it close on evidence again."),
    Reason.NO_REPRODUCER: ("{case} has no reproducer.", "Attach one, or waive the case."),
    Reason.UNAPPROVED: ("The reproducer of {case} is not approved.", "A maintainer must read and approve it."),
    Reason.NO_ENVIRONMENT: ("{case} has nowhere to run.", "Add an environment, or mend the project's source."),
}


def blocker_for(obstacle: Obstacle, issue: Issue, case: Case | None, review: CaseReview | None) -> Blocker:
    if obstacle.reason is Reason.PULL_REQUEST:
        text, action = _pull_request(issue)
    elif obstacle.reason is Reason.NO_REFERENCE and case:
        text, action = obstacle_to_reference(issue.project, case)
    elif review is None:
        text, action = PLAIN[obstacle.reason]
        text = text.format(case=case)
    else:
        text, action = _about_environment(obstacle.reason, review)
    run = _crossing_to_show(obstacle.reason, review) if review else None
    about = {"issue": issue, "case": case, "environment_id": obstacle.environment, "run": run}
    return Blocker(**about, reason=obstacle.reason, text=text, action=action)


def flag_closed_upstream(issue: Issue, blockers: Sequence[Blocker]) -> list[Blocker]:
    """One more blocker for an issue that is closed on GitHub while its cases fail. It gets one event, too."""
    if issue.upstream_state != Issue.UpstreamState.CLOSED or all(each.reason != Status.FAILING for each in blockers):
        return []
    about_to_reopen = issue.outgoing.filter(state=Outgoing.State.PENDING, action=Outgoing.Action.REOPEN)
    if about_to_reopen.filter(issue__thread__closed_by_us=True).exists():
        return []
    text, action = "Closed upstream, but still failing here", "Reopen it there, or close it here."
    if (thread := Thread.objects.filter(issue=issue).first()) and thread.is_duplicate:
        original = f" of {thread.duplicate_of}" if thread.duplicate_of else ""
        text = f"Closed upstream as a duplicate{original}, and still failing here"
        action = "Link it to the original, or close it here as a duplicate."
    if not issue.blockers.filter(reason=CLOSED_UPSTREAM).exists():
        note(issue, text)
    return [Blocker(issue=issue, reason=CLOSED_UPSTREAM, text=f"{text}.", action=action)]


def _crossing_to_show(reason: Reason | Status, review: CaseReview) -> Run | None:
    if reason is Status.UNPROVEN:
        return next(iter(_crossings(review)), None)
    return review.run if reason is Reason.TEST_CHANGED else None


def _pull_request(issue: Issue) -> tuple[str, str]:
    text = "This is a pull request, which Allclose never closes."
    if issue.pull_head is None:
        return text, "Import it by its URL, so that its cases can follow its head."
    if issue.pull_head_id != issue.approved_head_id:
        return text, f"Approve its head, {issue.pull_head}, to run its cases there."
    return text, "It ends here when it is merged or closed upstream."


def _about_environment(reason: Reason | Status, review: CaseReview) -> tuple[str, str]:
    assessment, case = review.assessment, review.case
    where = f"{review.head and review.head.in_words} ({review.environment})"
    passes = f"{case} passes on {where}"
    control = None if assessment.control is None else review.branch.at(assessment.control)
    match reason:
        case Status.UNTESTED if assessment.tip_run:
            return f"{case} has not run on {review.environment} yet.", WAIT
        case Status.UNTESTED:
            return f"{case} cannot run on {review.environment}: the newest revisions do not build.", "Mend the build."
        case Reason.BEHIND:
            return (
                f"{case} has yet to run on {review.environment} on a revision newer than {review.head}.",
                "Wait for that run, or mend its build.",
            )
        case Status.NO_EVIDENCE if review.run and review.run.outcome == Outcome.UNSUPPORTED:
            return _no_evidence(review), "Wait for the backend to support its model, or waive the case."
        case Status.NO_EVIDENCE:
            return _no_evidence(review), "Mend what keeps it from running in full and run it again, or waive the case."
        case Status.FAILING:
            return f"{case} {_how_often(review)} on {where}: {_summary(review)}.", "Fix the bug."
        case Status.FAILING_DIFFERENTLY:
            text = f"{case} fails on {where}, but not in the way reported: {_summary(review)}."
            return text, MEND_OR_ACCEPT if review.run and review.run.may_be_the_bug else "Mend that failure."
        case Status.CHECKING if assessment.wanted and assessment.wanted.purpose is Purpose.CROSSING:
            return f"{case} no longer shows the bug on {where}; {_checking(review)}.", WAIT
        case Status.CHECKING:
            return f"{passes}; {_checking(review)}.", WAIT
        case Status.AWAITING_BUILDS:
            return f"{passes}, but the day's builds for bisection are spent.", "Wait, or raise the build budget."
        case Status.OVER_BUDGET:
            text = f"{passes}, but the time for extra runs ran out before that was sure."
            return text, "Run it again to allow more time, or close the issue yourself."
        case Status.CONTROL_PASSED:
            text = f"{passes}, but {control}, where it failed, now does not: the machine may have changed."
            return text, "Restore the machine and run it again, or close the issue as not reproducible."
        case Status.NO_CONTROL if control and control.withdrawn:
            text = f"{passes}, but {control}, where it failed, has left its index, so it cannot be run as a control."
            return text, "Close the issue yourself."
        case Status.NO_CONTROL:
            text = f"{passes}, but {control}, where it failed, cannot be run again as a control."
            return text, "Mend its build and run it again, or close the issue yourself."
        case Status.NEVER_FAILED:
            text = f"{case} passes now on {where}, and was never reproduced here."
            failures = Run.objects.filter(
                pk__in=[run.id for run in review.versions.current if run.failure][-MOST_CONSIDERED:]
            )
            other = next((run for run in failures.defer(*Run.BULKY).order_by("-pk") if run.may_be_the_bug), None)
            accept = f"Accept the failure of run {other.pk} as the bug, name" if other else "Name"
            return text, f"{accept} a revision where it fails, or close the issue as not reproducible."
        case Reason.UNRELEASED if assessment.failing_final is not None:
            fix = f" It is fixed by {span_text(*map(review.branch.at, assessment.fixed))}." if assessment.fixed else ""
            text = f"{passes}, but still fails on the release {review.branch.at(assessment.failing_final)}.{fix}"
            return text, "Wait for a release that holds the fix."
        case Reason.AWAITS_NIGHTLY:
            nightly = review.branch.at(review.evidence.bad[-1])
            text = f"{passes}, but that may be older code than the nightly {nightly}, where it failed."
            return text, "Wait for the next nightly, or close the issue yourself."
        case Reason.FAILURE_DROPPED:
            text = f"{passes}, but failed on the pre-release {review.dropped_failure}, which has left the history."
            return text, "Follow pre-releases until a later one passes, or close the issue yourself."
        case Reason.TOLERANCE_CHANGED:
            text = f"{passes}, but perhaps only because its tolerance was changed."
            return text, "Close the issue as tolerance accepted, or restore the tolerance."
        case Reason.OWN_REFERENCE:
            return _own_reference(review, passes)
        case Reason.TEST_CHANGED if review.run and assessment.test:
            old = review.branch.at(assessment.test.revision)
            text = (
                f"The test changed; the bug is still there. With the test of {old}, {case} {_how_often(review)} "
                f"on {where}: {_summary(review)}.{_changes(review.run)}"
            )
            action = "Fix the bug, or close the issue as tolerance accepted if the test was rightly loosened."
            return text, f"{action} If such a file is code, give it as a test path with a ! before it."
        case Reason.REPRODUCER_CHANGED if review.run:
            text = (
                f"The reproducer changed; the bug is still there. As it was before, {case} {_how_often(review)} "
                f"on {where}: {_summary(review)}."
            )
            action = "Fix the bug, or close the issue as tolerance accepted if the reproducer was rightly loosened."
            return text, f"{action} If the earlier one was wrong, void {_original_to_void(review)}."
        case Status.UNPROVEN if assessment.fixed:
            return _unproven(review, passes, span_text(*map(review.branch.at, assessment.fixed)))
    raise ValueError(f"No words for {reason}")


def _own_reference(review: CaseReview, passes: str) -> tuple[str, str]:
    if check := review.own_reference.check:
        where, told = f"{check.revision} ({check.environment})", check.as_run().summary.rstrip(".")
        if check.outcome == Outcome.INCONCLUSIVE:
            text = f"{passes}, but its reference could not be checked on {where}: {told}."
            return text, "Mend that and run it again, or close the issue yourself."
        text = f"{passes}, but its reference changed along with it. On {where} that fails too: {told}."
        return text, "Close the issue yourself if the newer outputs are right, or give the case another reference."
    if revision := review.own_reference.named:
        text = f"{passes}, but it expects the outputs of {revision} itself, and no later revision has failed."
        return text, f"Close the issue yourself if {revision} is known to be right, or give the case another reference."
    text = f"{passes}, but that environment runs the model just as its reference did, so a pass there proves nothing."
    return text, "Give the case another reference, require it on other environments, or close the issue yourself."


def _unproven(review: CaseReview, passes: str, fix: str) -> tuple[str, str]:
    if review.versions.is_ambiguous:
        text = f"{passes}, and {fix} fixed a test that it runs, but it still skips one, which may be the bug's."
        return text, "Name the bug's test in the command, or close the issue yourself."
    crossings = _crossings(review)
    tried = "".join(
        f" The test of {run.tests_from or run.revision} on the code of {run.revision}: {run.summary.rstrip('.')}."
        for run in crossings
    )
    text = f"{passes}, but its test changed, and no one version of it fails before {fix} and passes since."
    action = "Read the change, and close the issue yourself if it is a real fix and no loosened test."
    return text + tried + (_changes(crossings[0]) if crossings else ""), action


def _crossings(review: CaseReview) -> list[Run]:
    """The newest run of each version of the test on other code, the oldest version first."""
    tried = (run for run in review.versions.runs if run.crossed or run.purpose == Purpose.ORIGINAL)
    control = review.assessment.control or 0
    newest = {
        (run.epoch, run.tests_from): run.id
        for run in sorted(tried, key=lambda run: run.position)
        if run.position >= control
    }
    runs = Run.objects.filter(pk__in=newest.values()).select_related("revision", "tests_from").defer(*Run.BULKY)
    return list(runs.order_by("epoch", "tests_from__position"))


def _changes(run: Run) -> str:
    more = " and more" if len(run.changed_tests) > FILES_NAMED else ""
    return f" What changed: {', '.join(run.changed_tests[:FILES_NAMED])}{more}." if run.changed_tests else ""


def _original_to_void(review: CaseReview) -> str:
    return f"run {next((run.id for run in review.runs if run.purpose == Purpose.ORIGINAL), 'it')}"


def _summary(review: CaseReview) -> str:
    return review.run.summary.rstrip(".") if review.run else "no run"


def _how_often(review: CaseReview) -> str:
    if not is_flaky(review.evidence) or review.assessment.head is None:
        return "fails"
    tally = review.evidence.at(review.assessment.head)
    return f"is flaky, failing {tally.failures} of {count(tally.failures + tally.passes, 'run')}"


def _no_evidence(review: CaseReview) -> str:
    if review.head_run and review.head_run.weakness:
        return f"{review.case} ends well on {review.head} ({review.environment}), but {review.head_run.weakness}."
    revision = review.branch.at(review.head_run.position) if review.head_run else "the newest revision"
    return f"{review.case} gave no evidence on {revision} ({review.environment}): {_summary(review)}."


def _checking(review: CaseReview) -> str:
    assessment = review.assessment
    if review.own_reference.awaits_check:
        return "checking that its reference did not change with it"
    want = assessment.closing_run if assessment.status is Status.FIXED else assessment.wanted
    if want is None:
        return "checking that it holds"
    revision = review.branch.at(want.position)
    if want.purpose is Purpose.CROSSING and want.test:
        earlier = "its earlier reproducer" if want.test.epoch is not None else ""
        return f"running {earlier or f'the test of {review.branch.at(want.test.revision)}'} on the code of {revision}"
    if want.purpose is Purpose.CONTROL:
        failures = min(review.evidence.at(want.position).repeat_failures, FAILURES_TO_MEASURE)
        return f"checking that {revision} still fails ({failures} of {FAILURES_TO_MEASURE} failures)"
    if want.purpose is Purpose.STREAK:
        return (
            f"ruling out luck ({min(assessment.streak, assessment.streak_needed)} of {assessment.streak_needed} passes)"
        )
    progress = review.progress_at(want)
    return f"looking for {GOALS[progress.sought]}" if progress else f"making sure of {revision}"
