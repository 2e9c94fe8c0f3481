"""What happens upstream flows back, within limits."""

import pytest
from django.db import connection

from tests.integrations.support import log, notes, visit
from tests.support import reasons
from tracker.integrations.github.client import Client
from tracker.integrations.github.importing import import_url
from tracker.integrations.github.sync import Outdated, sync_issue
from tracker.issues.actions import link_upstream
from tracker.models import Case, Job, Thread


def test_edits_and_comments_only_ever_add_unapproved_cases(github, tracked):
    upstream = github.add(body=log())
    issue = import_url(tracked.project, upstream.url, "tests").issue
    tracked.add(name="test_by_hand")
    before = list(Case.objects.values())
    upstream.title, upstream.body = "Pool is wrong", log(rtol="100")
    upstream.comment("stranger", log("test_by_hand", rtol="100").replace(" (__main__.Ops)", ""))
    upstream.comment("stranger", "$ ./bin/MIOpenDriver conv -n 1\nForward Convolution FAILED: 0.5 > 1.5e-06")
    visit(tracked.project)
    *kept, new = Case.objects.values()
    assert (kept, new["approved"], new["reproducer_id"] is None) == (before, False, False)
    assert tracked.issue().title == "Pool is wrong"
    assert notes(issue)[:2] == ["Renamed upstream, from: Dense is wrong", "The description was edited upstream"]

    upstream.body, upstream.comments = None, []
    visit(tracked.project)
    assert list(Case.objects.values()) == [*kept, new]


def test_a_mere_link_keeps_its_own_title_and_cases(github, tracked):
    issue, upstream = tracked.add().issue, github.add(body=log())
    link_upstream(issue, "acme/kernels", 77, "tests")
    visit(tracked.project)
    upstream.comment("stranger", log("test_pool"))
    visit(tracked.project)
    issue = tracked.issue()
    assert (issue.title, issue.cases.count(), issue.upstream_state) == ("dense", 1, "open")


@pytest.mark.slow
def test_closed_upstream_but_failing_here_is_flagged_until_it_passes(github, linked):
    linked.work()
    linked.upstream.close("maintainer")
    linked.sync()
    linked.push()
    assert (linked.issue.state, reasons(linked.issue)) == ("open", ["closed_upstream", "failing"])
    assert notes(linked.issue) == ["Closed upstream", "Closed upstream, but still failing here"]
    linked.fix()
    linked.send()
    assert (reasons(linked.issue), github.writes()) == ([], ["POST"])


def test_a_transfer_moves_the_link_and_only_githubs_word_makes_a_deletion(github, linked):
    github.move(linked.upstream, "acme/moved", 5)
    linked.sync()
    github.fail("GET", 404, message="Not Found")
    assert linked.sync() == "Not synced: acme/moved#5: GitHub answered 404, Not Found."
    github.fail("GET", 410, message="Issues are disabled for this repo")
    assert linked.sync() == "Not synced: acme/moved#5: GitHub answered 410, Issues are disabled for this repo."
    assert linked.issue.upstream_state == "open"
    linked.upstream.deleted = True
    linked.sync()
    assert (linked.issue.upstream_state, linked.issue.cases.count(), len(notes(linked.issue))) == ("deleted", 1, 2)
    github.requests.clear()
    assert (linked.sync(), github.requests) == ("", [])


def test_a_slow_reading_is_not_stored_over_our_close(github, fixed):
    github.fail("GET .*/events", 0, then=lambda: (fixed.send(), connection.close()))
    with Client() as client:
        sync_issue(client, fixed.issue, in_full=True)
    assert (fixed.issue.state, fixed.issue.upstream_state, fixed.told()) == ("closed", "closed", (1, "closed"))


def test_commands_are_obeyed_once_and_only_from_people_who_may_write(github, linked):
    for quoted in ("> /allclose hold", "```\n/allclose hold\n```", "Try /allclose hold", "/allclose holder"):
        linked.upstream.comment("maintainer", quoted)
    linked.upstream.comment("stranger", "/allclose hold")
    linked.upstream.comment("maintainer", "New driver.\r\n/allclose recheck\r\n")
    linked.sync()
    assert (linked.issue.held, Job.objects.filter(purpose="requested").count()) == (False, 1)
    assert "Ignored /allclose hold: GitHub shows no write permission for its author." in notes(linked.issue)

    linked.upstream.comment("maintainer", "/allclose hold")
    github.fail("permission", 500, times=4)
    assert "500" in linked.sync()
    linked.sync()
    assert (linked.issue.held, Job.objects.filter(purpose="requested").count()) == (True, 1)


@pytest.mark.parametrize("merged", [True, False])
def test_a_pull_request_ends_here_when_it_ends_there(github, tracked, repository, merged):
    upstream = github.add(head=repository.git("rev-parse", "HEAD"))
    issue = import_url(tracked.project, upstream.url, "tests").issue
    assert (issue.is_pull_request, issue.pull_head.position, tracked.project.revisions.count()) == (True, 0, 1)
    upstream.merged = merged
    upstream.close("maintainer")
    visit(tracked.project)
    issue = tracked.issue()
    assert (issue.resolution, issue.upstream_state) == ("obsolete", "merged" if merged else "closed")
    if not merged:
        upstream.reopen("maintainer")
        visit(tracked.project)
        assert tracked.issue().is_open
    assert github.writes() == []


def test_a_quiet_pull_request_costs_no_quota_and_a_push_is_still_seen(github, tracked, repository):
    upstream = github.add(head=repository.git("rev-parse", "HEAD"))
    import_url(tracked.project, upstream.url, "tests")
    visit(tracked.project)
    github.requests.clear()
    github.not_modified = 0
    visit(tracked.project)
    assert len(github.requests) == github.not_modified == 2

    upstream.head = "a" * 40
    visit(tracked.project)
    assert tracked.issue().pull_head.name == upstream.head
    upstream.head = "b" * 40
    github.fail("/pulls/", 403, times=2)
    visit(tracked.project)
    visit(tracked.project)
    assert tracked.issue().pull_head.name == upstream.head


def test_with_no_token_and_no_api_nothing_is_called(fixed, settings, monkeypatch):
    settings.GITHUB_API = settings.GITHUB_TOKEN = ""
    monkeypatch.setattr(Client, "request", lambda *_, **__: pytest.fail("GitHub was called"))
    assert visit(fixed.project).startswith("1 message to GitHub still pending. Set ALLCLOSE_GITHUB_TOKEN")


def test_a_sync_that_gives_up_leaves_its_reason_on_the_issue(linked, monkeypatch):
    def overtaken(*_):
        raise Outdated

    monkeypatch.setattr("tracker.integrations.github.sync._store", overtaken)
    linked.upstream.comment("stranger", "Me too.")
    assert linked.sync().endswith("keeps changing.")
    assert Thread.objects.values_list("error", "etag").get() == ("acme/kernels#77 keeps changing.", "")
