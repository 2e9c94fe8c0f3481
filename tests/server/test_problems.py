"""What fails in the background shows on the overview with its cause, until it is mended."""

import json
from datetime import timedelta

import pytest
from django.apps import apps
from django.utils import timezone

from tests.integrations.fake import TOKEN
from tests.integrations.support import visit
from tests.integrations.test_notifications import close, send_now
from tests.integrations.test_webhooks import push
from tests.investigations.test_trials import on_branch
from tests.server.support import command, overview
from tests.support import BAD, GOOD
from tests.web.world import MARKUP, Visitor
from tracker.integrations.github.importing import import_url
from tracker.investigations import trials
from tracker.issues.projects import update_project
from tracker.models import Issue, Project
from tracker.ops.doctor import server


def doctor():
    return " ".join(f"{finding.level} {finding.text}" for finding in server.check_projects())


def test_a_failing_sync_shows_everywhere_in_the_same_words_until_it_works(github, linked):
    github.fail("GET .*/issues/77$", 404, message="Not Found")
    linked.sync()
    assert "GitHub sync fails for #1 kernels GitHub answered 404, Not Found." in overview()
    said = "GitHub sync fails for #1: GitHub answered 404, Not Found."
    assert said in command("status", "kernels").stdout
    assert f"broken {said}" in doctor()
    [problem] = json.loads(command("status", "kernels", "--json").stdout)["problems"]
    assert (problem["kind"], problem["issues"]) == ("sync", [1])
    linked.sync()
    assert "GitHub sync" not in overview() + command("status", "kernels").stdout + doctor()


def test_the_public_sees_that_it_fails_and_nobody_sees_a_secret_or_markup(github, linked, settings):
    settings.PUBLIC = True
    github.fail("GET .*/issues/77$", 403, message=f"Denied {TOKEN} {MARKUP}")
    linked.sync()
    assert f"Denied $ALLCLOSE_GITHUB_TOKEN {MARKUP}" in overview("viewer")
    assert MARKUP not in Visitor("triager").read("/")
    assert "GitHub sync fails" in overview(None) and "Denied" not in overview(None)
    update_project(linked.project, public_logs=True)
    assert "Denied $ALLCLOSE_GITHUB_TOKEN" in overview(None)


def test_many_issues_make_few_lines(github, tracked):
    for number in range(1, 9):
        import_url(tracked.project, github.add(number).url, "tests")
    github.fail("GET .*/issues/[123]$", 404, times=3, message="Not Found")
    for number in range(4, 9):
        github.fail(f"GET .*/issues/{number}$", 403, message=f"Reason {number}")
    visit(tracked.project)
    page = overview()
    assert "fails for #1 and 2 other issues kernels GitHub answered 404" in page
    assert (page.count("GitHub sync fails"), "3 other causes" in page) == (4, True)


def test_a_label_that_cannot_be_listed_shows_until_it_can_or_is_changed(github, tracked):
    for mend in (lambda: visit(tracked.project), lambda: update_project(tracked.project, sync_label="")):
        update_project(tracked.project, sync_label="numerics")
        github.fail("GET .*/issues$", 403, message="Forbidden")
        visit(tracked.project)
        assert "cannot be imported from GitHub kernels Reading the label numerics: GitHub answered 403" in overview()
        mend()
        assert "cannot be imported" not in overview()


def test_a_message_that_github_does_not_take_shows_until_it_is_sent(github, fixed, settings):
    settings.GITHUB_TOKEN = ""
    fixed.send()
    assert "GitHub has yet to be told of #1 kernels Set ALLCLOSE_GITHUB_TOKEN" in overview()
    settings.GITHUB_TOKEN = TOKEN
    github.fail("POST .*/comments", 403, message="Locked")
    fixed.send()
    assert "GitHub refused a message about #1 kernels GitHub answered 403, Locked." in overview()
    command("github", "sync", "kernels", "--retry")
    assert fixed.states() == ["sent"] and "Problems" not in overview()


@pytest.mark.parametrize(("status", "cause"), [(404, "It answered 404."), (503, "It answered 503."), (0, "No answer")])
def test_a_failing_webhook_shows_without_its_url_until_a_message_arrives(db, slack, status, cause):
    project = Project.objects.create(name="kernels", kind="git", location=".", webhook_url=slack.url)
    slack.statuses = [status]
    close(project)
    send_now()
    assert f"The webhook fails kernels {cause}" in overview()
    assert "secret-path" not in overview() + doctor()
    close(project)
    send_now()
    assert "Problems" not in overview()


def test_a_webhook_that_raises_holds_up_no_other_and_a_new_url_starts_clean(db, slack):
    urls = {"broken": "http://127.0.0.1:99999999999999999999/secret-path", "sound": slack.url}
    broken, sound = (Project.objects.create(name=n, kind="git", location=".", webhook_url=urls[n]) for n in urls)
    close(broken)
    close(sound)
    send_now()
    assert len(slack.texts) == 1
    assert "The webhook fails broken Its URL is malformed." in overview()
    update_project(broken, webhook_url=slack.url)
    assert "Problems" not in overview()


def test_a_refused_delivery_shows_until_one_is_taken(tracked, deliver, settings):
    assert deliver("push", push(), secret="another") == 403
    assert "in GitHub's name was refused kernels The signature does not match." in overview()
    assert "warning A webhook delivery" in doctor()
    deliver("push", push(name="acme/other"))
    assert "was refused" in overview()
    deliver("ping", {"repository": {"full_name": "acme/kernels"}})
    assert "Problems" not in overview()
    assert deliver("push", [1]) == 400
    assert "It was signed, but is not a payload of GitHub's." in overview()
    deliver("push", push())
    assert "Problems" not in overview()
    settings.GITHUB_WEBHOOK_SECRET = ""
    deliver("push", push())
    assert "Set ALLCLOSE_GITHUB_WEBHOOK_SECRET to take webhooks." in overview()


def test_a_stranger_gets_one_line_of_our_words_for_a_day(tracked, deliver):
    for name in ("stranger/words", "", "s", "a/\0"):
        deliver("push", push(name=name), secret="guess")
    assert "Problems" not in overview()
    for number in range(10):
        deliver(f"stranger{number}", push(ref=f"stranger{number}"), secret="guess")
    assert (overview().count("was refused"), "stranger" in overview()) == (1, False)
    problems = apps.get_model("tracker", "Problem").objects
    assert problems.get().failures == 1
    problems.update(failed_at=timezone.now() - timedelta(hours=25))
    assert "Problems" not in overview()


def test_a_try_shows_until_it_is_approved(repository, track):
    repository.commit(BAD)
    commit = on_branch(repository, "fix", GOOD)
    issue = track().add().issue
    Issue.objects.update(priority=Issue.Priority.LOW)
    trial = trials.ask_for_ref(issue.project, "fix", "ana", issue)
    assert f"before it runs. fix at {commit[:10]} #1 dense ana" in overview()
    assert "Nothing needs a person" not in overview()
    assert f"The try of fix at {commit[:10]} on #1 waits" in command("status", "kernels").stdout
    trials.approve(trial, commit, "tests")
    assert "Nothing needs a person" in overview()
