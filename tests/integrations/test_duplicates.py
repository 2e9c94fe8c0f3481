"""An issue that people closed upstream as a duplicate."""

import pytest

from tests.integrations.support import log
from tracker.integrations.github.importing import import_url
from tracker.issues import actions
from tracker.models import Issue, Outgoing
from tracker.review.issue import review_issue


@pytest.fixture
def original(github, linked):
    """acme/kernels#12, which fails here too."""
    issue = linked.tracked.add(issue=2, name="the_same").issue
    github.add(12)
    actions.link_upstream(issue, "acme/kernels", 12, "tests")
    review_issue(issue.pk)
    linked.work()
    review_issue(issue.pk)
    return issue


def flag(linked):
    linked.work()
    blocker = linked.issue.blockers.get(reason="closed_upstream")
    return f"{blocker.text} {blocker.action}"


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("#12", "duplicate"),
        ("Acme/Kernels#12.", "not_planned"),
        ("https://github.com/acme/kernels/issues/12", "completed"),
    ],
)
@pytest.mark.slow
def test_it_closes_as_a_duplicate_of_an_issue_that_fails_here_and_reopens_with_upstream(linked, original, name, reason):
    linked.upstream.mark_as_duplicate("maintainer", name)
    linked.upstream.close("maintainer", reason)
    linked.sync()
    assert (linked.issue.resolution, linked.issue.duplicate_of, linked.issue.blockers.count()) == (
        "duplicate",
        original,
        0,
    )
    linked.upstream.reopen("maintainer")
    linked.sync()
    assert (linked.issue.is_open, linked.issue.duplicate_of) == (True, None)
    linked.upstream.close("maintainer")
    linked.sync()
    assert flag(linked).startswith("Closed upstream, but still failing here.")


@pytest.mark.slow
def test_it_is_still_tested_if_nothing_else_here_tests_its_bug(github, linked):
    linked.upstream.mark_as_duplicate("maintainer", "other/library#5")
    linked.upstream.close("maintainer", "duplicate")
    linked.sync()
    assert flag(linked) == (
        "Closed upstream as a duplicate of other/library#5, and still failing here. "
        "Link it to the original, or close it here as a duplicate."
    )
    linked.fix()
    linked.send()
    assert (linked.issue.resolution, github.writes()) == ("fixed", [])
    assert Outgoing.objects.get().error == "Upstream is closed as a duplicate."


def test_one_that_is_imported_as_a_duplicate_gets_its_cases(github, linked, original):
    upstream = github.add(90, log())
    upstream.mark_as_duplicate("maintainer", "#12")
    upstream.close("maintainer", "duplicate")
    issue = import_url(linked.project, upstream.url, "tests").issue
    upstream.comment("stranger", "Me too")
    linked.sync()
    issue.refresh_from_db()
    assert (issue.is_open, issue.cases.count(), issue.thread.duplicate_of) == (True, 1, "acme/kernels#12")


def test_a_stranger_cannot_name_the_original(linked, original):
    linked.upstream.close("maintainer", "duplicate")
    linked.upstream.comment("stranger", "Duplicate of #12")
    linked.sync()
    assert flag(linked).startswith("Closed upstream as a duplicate, and still failing here.")


@pytest.mark.parametrize("decision", ["hold", "close the original"])
def test_a_persons_decision_here_keeps_it_open(linked, original, decision):
    if decision == "hold":
        actions.hold(linked.issue, "tests")
    else:
        actions.close(original, Issue.Resolution.OBSOLETE, "tests")
    linked.upstream.mark_as_duplicate("maintainer", "#12")
    linked.upstream.close("maintainer", "duplicate")
    linked.sync()
    assert linked.issue.is_open
