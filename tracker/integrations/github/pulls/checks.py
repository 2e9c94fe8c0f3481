"""Decides which heads are checked, and which may run. The caller has the turn at the project's pull requests."""

from collections.abc import Sequence

from django.db import transaction

from tracker.base.errors import UserError
from tracker.integrations.github.payloads import ListedPull
from tracker.integrations.github.pulls.reporting import report
from tracker.investigations.trials import BY_SETTING, approve, ask, cancel
from tracker.jobs.merges import is_on_a_branch, unmerged_revision
from tracker.models import Project, PullRequest, Revision, Trial

READY, DRAFT, CLOSED = PullRequest.State.READY, PullRequest.State.DRAFT, PullRequest.State.CLOSED
CHECKED_AT_FIRST = 5  # of those that are open when the project opts in
OF_THE_HEAD = ["asked_by", "approved_by", "was_misnamed", "trial"]


def begin(project: Project, newest_first: Sequence[ListedPull]) -> None:
    """Of the pull requests that are open already, most wait for their next push."""
    for pull in project.pull_requests.exclude(state=CLOSED).exclude(number__in=[each.number for each in newest_first]):
        close(pull)
    checked = [each.number for each in newest_first if not each.draft][:CHECKED_AT_FIRST]
    for each in reversed(newest_first):
        follow(project, each, leave_alone=each.number not in checked)


def follow(project: Project, listed: ListedPull, *, leave_alone: bool = False) -> None:
    """Store what GitHub says. A check is due if it has a new head or has become ready, unless it is left alone."""
    place = {"project": project, "repository": project.github_repository.lower(), "number": listed.number}
    pull = PullRequest.objects.filter(**place).first() or PullRequest(**place)
    is_open = listed.state == "open" and listed.base.ref == project.branch
    state = CLOSED if not is_open else DRAFT if listed.draft else READY
    was_pushed, has_changed = listed.head.sha != pull.head, listed.updated_at != pull.updated_at
    is_lagging = pull.updated_at and listed.updated_at < pull.updated_at
    if is_lagging or state == pull.state == CLOSED or not (was_pushed or has_changed or state != pull.state):
        return
    with transaction.atomic():
        # A break is worth knowing of even after the merge.
        if was_pushed or (state == CLOSED and not (listed.merged_at and pull.trial and pull.trial.approved_by)):
            _let_go(pull)
        if was_pushed:
            _forget_head(pull)
        if state == READY and (was_pushed or pull.state != READY) and not leave_alone and not _holds(pull.trial):
            pull.asked_by = listed.user.name
        pull.state, pull.head, pull.updated_at = state, listed.head.sha, listed.updated_at
        pull.from_fork, pull.has_news = listed.from_fork, not leave_alone
        read = ["state", "head", "updated_at", "from_fork", "has_news"]
        pull.save(update_fields=[*read, *OF_THE_HEAD] if pull.pk else None)


def obey(pull: PullRequest, verb: str, commit: str, author: str) -> None:
    """`author` has write permission, and so could have the commit run anyway, by pushing it to a branch."""
    if pull.state == CLOSED:
        return
    if verb == "test":
        pull.asked_by = author
    elif commit == pull.head:  # in full, since an abbreviation is easy to forge
        pull.asked_by = pull.approved_by = author
    else:
        pull.was_misnamed = True
    pull.save(update_fields=OF_THE_HEAD)
    if pull.trial and not pull.asked_by:
        report(pull)


def start(pull: PullRequest) -> None:
    """Ask for the check that is due. It runs git.

    A status belongs to a commit, so all pull requests with one head share one check. Or a stranger's copy of a head
    could undo its status, or bring an old one back.
    """
    revision = _pinned(pull)
    approver = pull.approved_by or (pull.trial.approved_by if pull.trial and _holds(pull.trial) else "")
    if not approver and not pull.from_fork and is_on_a_branch(revision):
        approver = BY_SETTING
    twins = pull.project.pull_requests.filter(repository=pull.repository, head=pull.head)
    with transaction.atomic():
        shared = list(Trial.objects.filter(pull_requests__in=twins).exclude(verdict=Trial.Verdict.CANCELLED))
        if shared and not approver:
            trial = shared[0]
        else:
            trial = ask(pull.project, revision, pull.ref, pull.asked_by, pull=pull.address)
        if approver:
            approve(trial, pull.head, approver)
        for earlier in set(shared) - {trial}:
            cancel(earlier)
        twins.filter(state=CLOSED).exclude(trial=trial).update(trial=None)
        twins.exclude(trial=None).update(trial=trial)
        pull.asked_by, pull.approved_by, pull.trial = "", "", trial
        pull.save(update_fields=OF_THE_HEAD)
        for each in trial.pull_requests.all():
            report(each)


def stop(project: Project) -> None:
    """The project no longer follows what it did. What is still open is found again by the next first reading."""
    for pull in project.pull_requests.exclude(state=CLOSED, trial=None):
        close(pull)


@transaction.atomic
def close(pull: PullRequest) -> None:
    _let_go(pull)
    _forget_head(pull)
    pull.state = CLOSED
    pull.save(update_fields=["state", *OF_THE_HEAD])


def _pinned(pull: PullRequest) -> Revision:
    """The commit that the API named, and never the one that the ref holds by now, or still."""
    cause = f"It is not at {pull.ref}."
    for name in (pull.ref, pull.head):
        try:
            if (revision := unmerged_revision(pull.project, name)).name == pull.head:
                return revision
        except UserError as error:
            cause = str(error)
    raise UserError(f"Its head cannot be fetched from the project's git URL, which should be GitHub's. {cause}")


def _let_go(pull: PullRequest) -> None:
    pull.asked_by = ""
    if pull.trial is None or pull.trial.finished_at:
        return
    if twin := pull.trial.pull_requests.exclude(pk=pull.pk).exclude(state=CLOSED).first():
        # Or the check of our next head would cancel it.
        Trial.objects.filter(pk=pull.trial.pk).update(ref=twin.ref, pull_number=twin.number)
    else:
        cancel(pull.trial)


def _forget_head(pull: PullRequest) -> None:
    pull.approved_by, pull.was_misnamed, pull.trial = "", False, None


def _holds(trial: Trial | None) -> bool:
    """Whether it has a result, or will have."""
    return trial is not None and trial.verdict != Trial.Verdict.CANCELLED
