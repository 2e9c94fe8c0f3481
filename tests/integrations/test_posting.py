"""Filing a drafted issue, and answering `/allclose test`."""

import pytest

from tests.integrations.support import notes, visit
from tests.investigations.sweeps.support import plant_draft
from tests.investigations.test_trials import on_branch
from tests.support import GOOD
from tracker.integrations.github.importing import import_url
from tracker.investigations.drafts import accept
from tracker.investigations.trials import approve
from tracker.issues.projects import update_project
from tracker.models import Job, Outgoing, Trial
from tracker.server.foreground import run_trial


@pytest.mark.parametrize("fault", [{"status": 0}, {"status": 502}, {"status": 502, "lands": True}, {"lands": True}])
def test_a_draft_is_filed_exactly_once_and_linked(github, tracked, fault):
    draft = plant_draft(tracked.project)
    github.fail("POST", **fault)
    for _ in range(2):
        issue = accept(draft, "tests", file_upstream=True)
        assert visit(tracked.project) == ""
    [filed] = github.issues
    issue.refresh_from_db()
    assert (filed.title, issue.upstream_number, issue.cases.count()) == ("Abs is off", filed.number, 1)
    assert "`test_abs`" in filed.body


def test_nothing_is_filed_in_a_dry_run(github, tracked):
    draft = plant_draft(tracked.project)
    accept(draft, "tests", file_upstream=True)
    update_project(tracked.project, mode="dry-run")
    visit(tracked.project)
    accept(draft, "tests", file_upstream=True)
    visit(tracked.project)
    assert (github.writes(), [each.state for each in Outgoing.objects.all()]) == ([], ["dropped", "dry-run"])


@pytest.mark.slow
def test_a_comment_asks_for_a_trial_and_is_answered_once(github, linked, repository):
    head = on_branch(repository, "fix", GOOD)
    repository.git("update-ref", "refs/pull/80/head", head)
    pull = github.add(80, "Fixes #77, and fixes other/repository#5.", head=head)
    import_url(linked.project, pull.url, "tests")
    pull.comment("stranger", "/allclose test")
    linked.upstream.comment("maintainer", "/allclose test")
    linked.sync()
    assert not Trial.objects.exists()
    assert "It is for a pull request" in notes(linked.issue)[-1]

    pull.comment("maintainer", "/allclose test")
    linked.sync()
    trial = linked.issue.trials.get()
    assert (trial.revision.name, trial.state, Job.objects.exclude(adhoc_run=None).count()) == (head, "waiting", 0)
    approve(trial, head, "tests")
    github.fail("POST", 502, lands=True)
    run_trial(trial, lambda: None)
    [reply] = pull.said_by()
    assert all(part in reply for part in (head, "1 fixed", "3 of 4 wrong"))
    assert (linked.issue.is_open, linked.told()) == (True, (0, "open"))
