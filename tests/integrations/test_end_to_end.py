"""From a real repository, through a real runner, to the fake GitHub."""

import json

import pytest

from tests.integrations.fake import TOKEN
from tests.investigations.test_trials import on_branch
from tests.support import BAD, CHECK, GOOD
from tracker.integrations.github.importing import import_url
from tracker.issues.actions import approve_head
from tracker.issues.projects import update_project
from tracker.models import Outgoing


@pytest.mark.parametrize("mode", ["dry-run", "comment", "close"])
@pytest.mark.slow
def test_a_fix_and_a_regression_are_told_as_the_mode_allows(github, linked, repository, settings, mode):
    settings.SITE_URL = "https://allclose.example"
    update_project(linked.project, mode=mode)
    bad, fix = repository.git("rev-parse", "HEAD"), repository.commit(GOOD)
    assert linked.tracked.verify().state == "closed"
    assert linked.told() == {"dry-run": (0, "open"), "comment": (1, "open"), "close": (1, "closed")}[mode]
    lines = Outgoing.objects.get().body.splitlines()
    luck = "10 passes in a row rule out a failure rate of 25.9% or more, at 95% confidence."
    assert lines[0] == f"**Fixed by** {fix}. Confirmed on `local`. {luck}"
    before = f"mismatch at `{bad[:10]}`, 3 of 4 wrong, max abs 0.5"
    assert lines[4] == f"| `dense` | `local` | {before} | pass at `{fix[:10]}` |"
    assert f"(https://allclose.example{linked.issue.get_absolute_url()})" in lines[6]

    broken = repository.commit(BAD)
    assert linked.tracked.verify().state == "open"
    bodies = [message.body for message in Outgoing.objects.all()]
    assert bodies[1].startswith(f"**This fails again**, broken by {broken}. Confirmed on `local`.")
    update_project(linked.project, mode="close")
    linked.send()
    assert linked.upstream.said_by() == ([] if mode == "dry-run" else bodies)
    assert github.writes() == {"dry-run": [], "comment": ["POST"] * 2, "close": ["POST", "PATCH"] * 2}[mode]
    assert (linked.upstream.state, linked.issue.cases.count()) == ("open", 1)


@pytest.mark.slow
def test_a_pull_requests_cases_run_on_each_head_once_it_is_approved(github, tracked, repository):
    def push_to_pull(kernel):
        repository.git("checkout", "-q", "--detach", "main")
        head = repository.commit(kernel)
        repository.git("update-ref", "refs/pull/77/head", head)
        repository.git("checkout", "-q", "main")
        return head

    upstream = github.add(head=push_to_pull(GOOD))
    first, issue = upstream.head, import_url(tracked.project, upstream.url, "tests").issue
    tracked.add()
    approve_head(issue, first, "tests")
    tracked.verify()
    upstream.head = push_to_pull(BAD + " again")
    issue = tracked.verify()
    assert set(tracked.runs().values_list("revision__name", "outcome")) == {(first, "pass")}
    assert (issue.state, issue.pull_head.name, issue.pull_head.ref) == ("open", upstream.head, "refs/pull/77/head")
    assert (issue.pull_head.position, github.writes()) == (None, [])


@pytest.mark.slow
def test_a_github_that_is_down_costs_one_line_and_stops_nothing(github, linked, repository, caplog):
    github.stop()
    repository.commit(GOOD)
    assert linked.tracked.verify().state == "closed"
    [line] = caplog.messages
    assert line.startswith("kernels: Not synced: GitHub cannot be reached")
    assert line.endswith("1 message to GitHub still pending.")


@pytest.mark.slow
def test_kills_between_each_write_and_its_record_repeat_nothing(github, allclose, repository):
    allclose.variables |= {"ALLCLOSE_GITHUB_API": github.url, "ALLCLOSE_GITHUB_TOKEN": TOKEN}
    repository.commit(BAD)
    repository.commit(GOOD)
    upstream = github.add()
    allclose("project", "add", "kernels", "--git", repository.path, "--mode", "close")
    assert "Issue 3, Dense is wrong" in allclose("import", "kernels", upstream.url, "--issue", 3)
    allclose("case", "add", "kernels", "--issue", 3, "--name", "dense", "--command", CHECK)

    github.fail("POST", lands=True, then=lambda: process.kill())
    github.fail("PATCH", lands=True, then=lambda: process.kill())
    for command in (("verify", "kernels"), ("serve", "--port", 0)):
        process = allclose.start(*command)
        try:
            _, errors = process.communicate(timeout=120)
        finally:
            process.terminate()
        assert process.returncode == -9, errors

    assert "nothing to send" in allclose("github", "sync", "kernels")
    [message] = json.loads(allclose("github", "outbox", "kernels", "--json"))["messages"]
    assert (message["state"], upstream.said_by(), upstream.state) == ("sent", [message["body"]], "closed")
    assert github.writes() == ["POST", "PATCH"]


@pytest.mark.slow
def test_a_server_checks_a_pull_request_and_a_kill_makes_no_second_comment(github, allclose, repository):
    allclose.variables |= {"ALLCLOSE_GITHUB_API": github.url, "ALLCLOSE_GITHUB_TOKEN": TOKEN}
    repository.commit(GOOD)
    pull = github.add(80, head=on_branch(repository, "faster", BAD))
    repository.git("update-ref", "refs/pull/80/head", pull.head)
    allclose("project", "add", "kernels", "--git", repository.path, "--github", "acme/kernels", "--mode", "comment")
    allclose("project", "set", "kernels", "--check-pull-requests")
    allclose("case", "add", "kernels", "--issue", 1, "--name", "dense", "--command", CHECK)

    github.fail("POST .*/comments", lands=True, then=lambda: process.kill())
    process = allclose.start("serve", "--port", 0)
    try:
        _, errors = process.communicate(timeout=120)
    finally:
        process.terminate()
    assert process.returncode == -9, errors

    assert "nothing to send" in allclose("github", "sync", "kernels")
    *_, status, comment = json.loads(allclose("github", "outbox", "kernels", "--json"))["messages"]
    assert (comment["state"], pull.said_by()) == ("sent", [comment["body"]])
    assert (status["commit"], status["status"], github.states_of(pull.head)[-1]) == (pull.head, "failure", "failure")
