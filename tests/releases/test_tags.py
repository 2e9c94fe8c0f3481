"""The first tag that holds a fix, in real repositories."""

import pytest

from tests.integrations.support import Linked
from tests.releases.support import caller, comments
from tests.support import BAD, GOOD
from tests.web.world import Visitor
from tracker.issues.projects import update_project
from tracker.jobs.revisions import poll
from tracker.jobs.sources.tags import release_names
from tracker.models import Issue


@pytest.mark.parametrize(
    ("releases", "others"),
    [
        ("0.5.1 rocm-6.2.0 v2.0-rc1 v3", "nightly latest sdxl_perf_3-13 20250912-17 rocm-test-09212024 mock-tag-test"),
        ("v2.1 llvmorg-17.0.1 k8s/v1.2.3 2024.1.0", "v2 ciflow/trunk/123 nightly-2024.01.02 v2.2-do-not-use"),
        ("b1234 release-7", "stable nightly-20240102"),
    ],
)
def test_which_tags_name_releases(releases, others):
    assert release_names(f"{releases} {others}".split()) == set(releases.split())


@pytest.fixture
def first_tag(repository, track):
    """Closes an issue as fixed by the commits given. The function that this gives polls, and reads its tag."""

    def close(*fix):
        project = track().project
        first, last = (project.revisions.get(name=name) for name in (fix[0], fix[-1]))
        project.issues.create(number=1, state="closed", resolution="fixed", fixed_from=first, fixed_by=last)
        return lambda: poll(project) or Issue.objects.get().fixed_in

    return close


def release(repository, name, start, *steps):
    """An annotated tag on a branch of its own."""
    repository.git("switch", "-qc", f"branch-{name}", start)
    repository.commit()
    for step in steps:
        repository.git(*step)
    repository.git("tag", "-am", "A release", name)
    repository.git("switch", "-q", "main")


@pytest.mark.slow
def test_tags_come_move_and_go(repository, first_tag):
    before, fix, later = repository.commit(BAD), repository.commit(GOOD), repository.commit()
    tag = first_tag(fix)
    release(repository, "v1.0", before)
    for name in ("nightly", "v0.2\N{LINE SEPARATOR}x", "v0.3\N{NO-BREAK SPACE}x"):
        repository.git("tag", name)
    repository.git("tag", "v0.1", "HEAD^{tree}")
    assert tag() == ""
    repository.git("tag", "v1.1-rc1", fix)
    assert tag() == "v1.1-rc1"
    release(repository, "v1.10", later)
    assert tag() == "v1.10"
    repository.git("tag", "v1.9", later)
    assert tag() == "v1.9"
    repository.git("tag", "-f", "v1.9", before)
    assert tag() == "v1.10"
    release(repository, "v1.0.1", "v1.0", ["merge", "-q", "-m", "Take the fix", fix])
    assert tag() == "v1.0.1"
    repository.git("tag", "-d", "v1.0.1", "v1.10", "v1.1-rc1", "v1.9", "v1.0")
    assert tag() == ""


@pytest.mark.slow
def test_a_release_that_was_merged_back_holds_only_what_came_before_it(repository, first_tag):
    before, fix = repository.commit(BAD), repository.commit(GOOD)
    release(repository, "v1.0", before)
    repository.git("merge", "-q", "-m", "Merge the release", "v1.0")
    tag = first_tag(fix)
    assert tag() == ""


@pytest.mark.slow
def test_a_range_needs_a_tag_that_holds_all_of_it(repository, first_tag):
    _, first, last = repository.commit(BAD), repository.commit(), repository.commit(GOOD)
    repository.git("tag", "v1.0", first)
    repository.git("tag", "v1.1", last)
    assert first_tag(first, last)() == "v1.1"


@pytest.mark.slow
def test_a_release_branch_may_take_the_fix_back(repository, first_tag):
    before = repository.commit(BAD)
    fix = repository.commit(GOOD, {"tests/new.sh": "one\ntwo\nthree\nfour"})
    tag = first_tag(fix)
    by_hand = ["checkout", "-q", before, "--", "src"], ["commit", "-qm", "Back to the old kernel"]
    release(repository, "v1.0", fix, *by_hand)
    release(repository, "v1.1", fix, ["revert", "--no-edit", fix])
    assert tag() == ""
    release(repository, "v1.2", "v1.1", ["revert", "--no-edit", "v1.1"])
    assert tag() == "v1.2"


@pytest.fixture
def linked(github, repository, track):
    repository.commit(BAD)
    return Linked(github, track(github_repository="acme/kernels", mode="close"))


@pytest.mark.slow
def test_a_dry_run_and_the_pages_name_the_tag_as_the_issue_closes(linked, repository):
    update_project(linked.project, mode="dry-run")
    linked.work()
    fix = repository.commit(GOOD)
    release(repository, "v1.0", fix)
    linked.push()
    assert comments(linked.issue) == [f"**Fixed by** {fix}. The first tag that holds it is `v1.0`."]
    viewer = Visitor("viewer")
    assert "v1.0 is the first tag" in viewer.read(linked.issue.get_absolute_url())
    assert caller(viewer)("GET", "projects/kernels/issues/1")["fixed_in"] == "v1.0"


@pytest.mark.slow
def test_a_tag_that_comes_before_the_comment_is_sent_is_named_in_it(linked, repository):
    linked.fix_at_once()
    repository.git("tag", "v1.0")
    linked.send()
    [comment] = linked.upstream.said_by()
    assert "The first tag that holds it is `v1.0`." in str(comment)


@pytest.mark.slow
def test_a_later_tag_needs_no_comment_and_a_reopened_issue_has_none(linked, repository):
    linked.fix_at_once()
    linked.send()
    repository.git("tag", "v1.0")
    linked.push()
    assert (linked.issue.fixed_in, linked.states()) == ("v1.0", ["sent"])
    linked.regress()
    repository.git("tag", "v1.1")
    assert (linked.issue.state, linked.issue.fixed_in) == ("open", "")
    linked.fix()
    assert (linked.issue.state, linked.issue.fixed_in) == ("closed", "")
    repository.git("tag", "v1.2")
    linked.push()
    assert linked.issue.fixed_in == "v1.2"
