"""Which pull requests are checked, who may have one run, and what they are told."""

import re

import pytest
from django.db import transaction

from tests.integrations.pulls import Checked
from tests.integrations.world import BOT
from tests.issues.uploads.support import pytest_log, upload
from tests.support import BAD, GOOD, mismatch
from tracker.integrations.github.client import Client
from tracker.integrations.github.importing import import_url
from tracker.integrations.github.pulls.checks import CHECKED_AT_FIRST
from tracker.integrations.github.pulls.following import sync_pulls
from tracker.integrations.github.pulls.reporting import report
from tracker.integrations.github.sending import retry_failed
from tracker.investigations.trials import approve, cancel
from tracker.issues.actions import link_upstream
from tracker.issues.projects import update_project
from tracker.models import Issue, Job, Outgoing, PullRequest, Trial
from tracker.ops.retention import prune
from tracker.review.comments import MOST_ROWS

slow = pytest.mark.slow


def runs():
    return Trial.objects.exclude(base=None).count()


@slow
def test_three_pushes_leave_one_comment_and_the_right_status_on_each_commit(github, checked, settings):
    settings.SITE_URL = "https://allclose.example"
    pull = checked.open(BAD)
    first = pull.head
    checked.run()
    [comment] = pull.said_by()
    assert all(part in comment for part in (first, "this breaks 1 case", "3 of 4 wrong"))

    checked.repository.commit(files={"src/table.c": "ours"})
    second = checked.push(pull, GOOD, {"src/table.c": "theirs"})
    checked.check()
    [comment] = pull.said_by()
    assert f"{second}: it cannot be merged" in comment

    third = checked.push(pull, files={"src/table.c": None, "src/new.c": ""})
    checked.run()
    [comment] = pull.said_by()
    assert third in comment and "no case breaks" in comment and first not in comment and second not in comment
    assert [github.states_of(commit)[-1] for commit in (first, second, third)] == ["failure", "error", "success"]
    assert github.statuses[-1]["target_url"] == f"https://allclose.example/trials/{Trial.objects.latest('pk').pk}/"

    writes = github.writes()
    checked.repository.commit()
    checked.check()
    assert (github.writes(), Trial.objects.count()) == (writes, 3)


@slow
def test_a_dry_run_writes_nothing_even_after_a_change_of_mode(github, checked):
    update_project(checked.project, mode="dry-run")
    pull = checked.open()
    checked.tracked.verify()
    assert [(each.action, each.state, each.status) for each in Outgoing.objects.all()] == [
        ("status", "dry-run", "success"),
        ("report", "dry-run", ""),
    ]
    update_project(checked.project, mode="comment")
    checked.check()
    assert github.writes() == []

    pull.comment("maintainer", "/allclose test")
    checked.check()
    assert (github.states_of(pull.head), len(pull.said_by())) == (["pending", "success"], 1)


@slow
def test_the_comment_names_fixed_issues_by_their_upstream_number_and_flags_changed_tests(github, checked):
    for number, name in enumerate(["pool", "norm", "gelu"], start=2):
        checked.repository.commit(files={f"src/{name}.sh": mismatch(1), f"tests/{name}.sh": f". ./src/{name}.sh"})
        checked.tracked.add(f"sh tests/{name}.sh", name=name, issue=number)
    link_upstream(checked.tracked.issue(2), "acme/kernels", github.add(77).number, "tests")
    link_upstream(checked.tracked.issue(4), "other/library", github.add(5, repository="other/library").number, "tests")
    Issue.objects.filter(number=4).update(title="@team fixes #9 `<img>`")
    pull = checked.open(files={"src/pool.sh": GOOD, "src/gelu.sh": GOOD, "tests/norm.sh": GOOD})
    checked.run()
    [comment] = pull.said_by()
    fixed, flagged = comment.split("**Issues that this would fix.**")[1].split("**Passes that come from a changed test")
    assert "(#77)" in fixed and "(Allclose issue 4)" in fixed and "issue 3" not in fixed and "`norm`" in flagged
    assert set(re.findall(r"#\d+|@\w+", comment)) == {"#77"}
    assert not re.search(r"(?i)(close[sd]?|fix(e[sd])?|resolve[sd]?)\W*#\d", comment)
    assert "1 of 4 wrong" in comment and github.states_of(pull.head)[-1] == "success"


@slow
def test_a_failed_build_is_an_error_and_its_log_stays_here(github, checked):
    update_project(checked.project, build_command="! test -e broken || { echo private-words; exit 1; }")
    pull = checked.open(files={"broken": ""})
    checked.run()
    [comment] = pull.said_by()
    assert "the merge does not build" in comment and github.states_of(pull.head)[-1] == "error"
    assert "private-words" not in f"{comment} {github.statuses}"


def test_a_stranger_waits_until_a_writer_names_that_very_commit(github, checked):
    pull = checked.open(fork="stranger")
    first = pull.head
    pull.comment("stranger", f"/allclose approve {first}")
    pull.comment("maintainer", f"/allclose test\n/allclose approve\n\n> /allclose approve {first}")
    pull.comment("maintainer", f"/allclose approve {first[:12]}")
    checked.sync()
    assert (runs(), github.states_of(first)) == (0, ["pending"])
    assert "approve this commit" in github.statuses[-1]["description"]
    assert f"/allclose approve {first}" in pull.said_by()[0]

    pull.comment("maintainer", f"Looks safe.\n/allclose approve {first}")
    checked.sync()
    assert Trial.objects.get().approved_by == "maintainer"


@slow
def test_each_push_needs_approval_again(github, checked):
    github.writers.add(BOT)  # so its own comment, which spells the command, must not count
    pull = checked.open(fork=None)
    first = pull.head
    checked.sync()
    checked.sync()
    assert runs() == 0
    approve(Trial.objects.get(), first, "tests")
    checked.check()
    pull.comment("maintainer", "/allclose test")
    checked.check()
    assert (runs(), github.states_of(first)[-1]) == (2, "success")

    pull.comment("maintainer", f"/allclose approve {first}")
    second = checked.push(pull, BAD)
    checked.sync()
    [comment] = pull.said_by()
    assert "was ignored" in comment and f"approve {second}" in comment and "An earlier check" in comment
    checked.force(pull, first)
    checked.sync()
    assert (runs(), github.states_of(first)[-1], github.states_of(second)[-1]) == (2, "pending", "error")


@slow
def test_only_the_commit_that_the_api_names_is_checked(github, checked):
    pull = checked.open(fork="stranger")
    named = pull.head
    pull.comment("maintainer", f"/allclose approve {named}")
    checked.push(pull, BAD)
    pull.head = named
    checked.check()
    assert [trial.revision.name for trial in Trial.objects.all()] == [named]

    pull.change(head="f" * 40)
    other = checked.open(number=81)
    assert "acme/kernels#80: " in checked.sync()
    assert [trial.revision.name for trial in Trial.objects.order_by("pk")] == [named, other.head]


@slow
def test_a_head_that_no_branch_holds_waits_whatever_the_api_says(checked):
    checked.open(fork="stranger").change(fork="")
    checked.sync()
    assert Trial.objects.get().state == "waiting"


@slow
def test_a_push_cancels_the_check_before_it(github, checked):
    pull = checked.open()
    first = pull.head
    checked.sync()
    assert (github.states_of(first), pull.said_by()) == (["pending"], [])
    second = checked.push(pull)
    checked.check()
    assert (github.states_of(first), github.states_of(second)) == (["pending", "error"], ["pending", "success"])
    checked.force(pull, first)
    checked.check()
    [comment] = pull.said_by()
    assert github.states_of(first)[-1] == "success" and first in comment


@slow
@pytest.mark.parametrize(
    ("away", "back"), [({"state": "closed"}, {"state": "open"}), ({"base": "v1"}, {"base": "main"})]
)
def test_one_that_is_closed_or_retargeted_is_let_go_until_it_is_back(github, checked, away, back):
    pull = checked.open()
    checked.sync()
    pull.change(**away)
    checked.sync()
    assert github.states_of(pull.head) == ["pending", "error"] and not Job.objects.exclude(adhoc_run=None).exists()
    for details in (back, away, back):
        pull.change(**details)
        checked.check()
    assert github.states_of(pull.head) == ["pending", "error", "pending", "success"]


@slow
def test_a_running_check_outlasts_the_merge_and_its_messages_are_pruned_once_sent(github, checked):
    pull = checked.open()
    checked.sync()
    pull.change(state="closed", merged=True)
    checked.sync()
    checked.finish()
    prune(0)
    checked.sync()
    assert github.states_of(pull.head) == ["pending", "success"]
    prune(0)
    assert not Outgoing.objects.exists()


@slow
def test_a_draft_is_checked_when_it_is_ready_or_on_request(github, checked):
    ready, asked = checked.open(draft=True), checked.open(number=81, draft=True)
    checked.open(number=82, base="v1").comment("maintainer", "/allclose test")
    checked.sync()
    assert github.writes() == []
    ready.change(draft=False)
    asked.comment("maintainer", "/allclose test")
    checked.sync()
    assert sorted(Trial.objects.values_list("pull_number", flat=True)) == [80, 81]


@slow
def test_opting_in_checks_only_the_newest_few_and_a_quiet_poll_is_free(github, checked):
    update_project(checked.project, check_pull_requests=False)
    checked.sync()
    stale = [github.add(100 + n, head=f"{n:040x}", updated_at=f"2020-01-{n + 1:02}T00:00:00Z") for n in range(30)]
    for number in range(CHECKED_AT_FIRST):
        checked.open(number=number + 1).updated_at = "2021-01-01T00:00:00Z"
    checked.sync()
    assert not Trial.objects.exists()
    update_project(checked.project, check_pull_requests=True)
    assert checked.sync() == checked.sync() == ""
    requests, free = len(github.requests), github.not_modified
    checked.sync()
    assert (len(github.requests) - requests, github.not_modified - free) == (1, 1)

    for pull in stale:
        pull.comment("stale-bot", "Is this still wanted?")
    checked.sync()
    assert Trial.objects.count() == CHECKED_AT_FIRST
    stale[-1].head = None
    checked.push(stale[-1])
    checked.sync()
    assert Trial.objects.latest("pk").pull_number == stale[-1].number


@slow
def test_a_project_without_cases_says_so_and_writes_nothing(github, repository, track):
    repository.commit(GOOD)
    checked = Checked(github, track(github_repository="acme/kernels", mode="comment", check_pull_requests=True))
    pull = checked.open()
    assert "kernels has no case" in checked.sync() and github.writes() == []
    checked.tracked.add()
    checked.check()
    assert github.states_of(pull.head)[-1] == "success"


@slow
def test_two_projects_each_have_a_status_and_a_comment(github, checked, track):
    other = Checked(
        github, track(name="rocm", github_repository="Acme/Kernels", mode="close", check_pull_requests=True)
    )
    other.tracked.add()
    pull = checked.open()
    for _ in range(2):
        checked.push(pull)
        checked.check()
        other.check()
    assert github.states_of(pull.head) == github.states_of(pull.head, "allclose/rocm") == ["pending", "success"]
    assert [("`rocm`" in each, pull.head in each) for each in pull.said_by()] == [(False, True), (True, True)]


@slow
@pytest.mark.parametrize("forks", [("", "stranger"), ("stranger", "")])
def test_a_strangers_copy_of_a_head_cannot_spoil_its_status(github, checked, forks):
    first, second = checked.open(fork=forks[0]), github.add(81, fork=forks[1])
    head = first.head
    checked.sync()
    checked.force(second, head)
    checked.sync()
    checked.push(first if first.fork else second)
    checked.check()
    assert "error" not in github.states_of(head) and github.states_of(head)[-1] == "success"


@slow
def test_a_strangers_copy_that_is_reopened_takes_the_result_that_its_head_has_by_now(github, checked):
    copy, own = checked.open(fork="stranger"), github.add(81, draft=True)
    checked.sync()
    copy.change(state="closed")
    checked.sync()
    own.draft = False
    checked.force(own, copy.head)
    checked.check()
    own.change(state="closed", merged=True)
    copy.change(state="open")
    checked.sync()
    assert github.states_of(own.head) == ["pending", "error", "pending", "success"]


@slow
def test_an_old_success_of_a_head_never_comes_back_over_a_newer_result(github, checked):
    copy, own = checked.open(fork="stranger", files={"src/table.c": "theirs"}), github.add(81)
    checked.force(own, copy.head)
    checked.check()
    own.comment("maintainer", "/allclose test")
    checked.repository.commit(files={"src/table.c": "ours"})
    checked.check()
    checked.force(github.add(82, fork="stranger"), own.head)
    checked.sync()
    assert github.states_of(own.head) == ["pending", "success", "pending", "error"]
    assert "cannot be merged" in copy.said_by()[0]


@slow
def test_a_stranger_cannot_restart_a_check_that_a_maintainer_cancelled(github, checked):
    pull = checked.open(fork="stranger")
    checked.sync()
    quotation = "> " + pull.said_by()[0].replace("\n", "\n> ")  # as GitHub's "Quote reply" makes it, marker and all
    pull.comment("maintainer", f"{quotation}\n\n/allclose approve {pull.head}")
    checked.sync()
    cancel(Trial.objects.get(approved_by="maintainer"), "On second thoughts.")
    for is_draft in (True, False):
        pull.change(draft=is_draft)
        checked.sync()
    assert Trial.objects.latest("pk").state == "waiting"


@slow
def test_a_result_against_another_branch_is_not_taken_for_one_against_the_projects(github, checked):
    pull = checked.open()
    checked.check()
    checked.repository.git("branch", "v1")
    pull.change(base="v1")
    checked.sync()
    update_project(checked.project, branch="v1")
    checked.sync()
    assert github.states_of(pull.head) == ["pending", "success", "pending"]


@slow
def test_a_new_pull_request_that_github_does_not_find_at_first_is_still_checked(github, checked):
    pull = checked.open()
    github.fail("GET .*/comments", 404)
    checked.sync()
    checked.sync()
    assert github.states_of(pull.head) == ["pending"]


@slow
def test_opting_out_ends_what_is_pending_and_starts_no_comment(github, checked):
    own, told, muted = checked.open(), checked.open(number=81, fork="one"), checked.open(number=82, fork="other")
    checked.sync()
    muted.comments.clear()
    update_project(checked.project, check_pull_requests=False)
    assert checked.sync() == ""
    assert [github.states_of(pull.head) for pull in (own, told, muted)] == [["pending", "error"]] * 3
    assert (own.comments, muted.comments) == ([], []) and "was cancelled" in told.said_by()[0]


@slow
def test_a_pull_request_that_github_deletes_is_let_go(github, checked):
    pull = checked.open(fork="stranger")
    checked.sync()
    PullRequest.objects.update(has_news=False)
    pull.deleted = True
    with Client() as client:
        assert sync_pulls(client, checked.project, in_full=True) == ""
    checked.sync()
    assert (Trial.objects.get().verdict, github.states_of(pull.head)) == ("cancelled", ["pending", "error"])


@slow
def test_a_comment_on_many_cases_with_long_names_fits_and_holds_no_secret(github, checked):
    checked.project.environments.update(secrets={"KEY": "made-up-secret"})
    pull = checked.open()
    checked.check()
    trial, issue = Trial.objects.get(), checked.tracked.issue()
    long = {"change": "broke", "caveat": "@" * 500, "test_changed": True, "environment": trial.tried.get().environment}
    for name in ("made-up-secret", *(f"{number}{'@' * 150}" for number in range(MOST_ROWS + 2))):
        trial.tried.create(case=issue.cases.create(name=name), **long)
    trial.tried.filter(change="same").update(caveat="A runner's complaint")
    with transaction.atomic():
        report(PullRequest.objects.get())
    checked.sync()
    [comment] = pull.said_by()
    assert "And 4 more rows" in comment and "And 3 more." in comment and "made-up-secret" not in comment
    assert "complaint" not in comment
    assert all("1 result may hide one" in said for said in (comment, github.statuses[-1]["description"]))


@slow
def test_results_from_ci_join_the_comment_and_leave_the_status(github, checked):
    pull = checked.open()
    checked.check()
    upload(checked.project, pytest_log(failed=["tests/test_ops.py::test_gemm"]), pull.head, pull=pull.number)
    checked.sync()
    [comment] = pull.said_by()
    assert "no part of the status: 1 new" in comment and github.states_of(pull.head) == ["pending", "success"]


@slow
def test_a_try_is_answered_in_the_one_comment(github, checked):
    link_upstream(checked.tracked.issue(), "acme/kernels", github.add(77).number, "tests")
    pull = checked.open(body="Fixes #77")
    import_url(checked.project, pull.url, "tests")
    pull.comment("maintainer", "/allclose test")
    checked.check()
    approve(checked.tracked.issue().trials.get(), pull.head, "tests")
    checked.check()
    [comment] = pull.said_by()
    assert "no case breaks" in comment and f"**Tried** {pull.head}" in comment


@slow
@pytest.mark.parametrize("change", [{"mode": "dry-run"}, {"check_pull_requests": False}, {"github_repository": "a/b"}])
def test_what_waits_is_dropped_once_it_is_not_wanted(github, checked, change):
    checked.open(fork="stranger")
    checked.sync(write=False)
    update_project(checked.project, **change)
    checked.sync()
    assert github.writes() == [] and {each.state for each in Outgoing.objects.all()} == {"dropped"}


@slow
def test_the_comment_is_found_again_or_made_again_but_never_taken_from_another(github, checked):
    pull = checked.open(fork="stranger")
    checked.sync()
    [ours] = pull.comments
    original = ours["body"]
    copy, quote = pull.comment("stranger", original), pull.comment(BOT, "> " + original.replace("\n", "\n> "))
    pull.comments.reverse()
    for lose in (lambda: PullRequest.objects.all().delete(), lambda: pull.comments.remove(ours)):
        lose()
        checked.push(pull)
        assert checked.sync() == ""
        assert [pull.head in each["body"] for each in pull.comments] == [False, False, True]
    assert copy["body"] == original and quote["body"].startswith("> ")


@slow
@pytest.mark.parametrize(
    ("fault", "knows_its_name"),
    [({"status": 502}, True), ({"status": 502, "lands": True}, True), ({"lands": True}, False)],
)
def test_faults_leave_one_comment_and_the_newest_status(github, checked, fault, knows_its_name):
    github.lacks = None if knows_its_name else "^/user$"
    pull = checked.open(fork="stranger")
    for request in ("POST .*/statuses/", "POST .*/comments", "PATCH"):
        github.fail(request, **fault)
    checked.sync(patience=0)
    approve(Trial.objects.get(), pull.head, "tests")
    checked.finish()
    assert checked.sync() == ""
    [comment] = pull.said_by()
    assert "no case breaks" in comment and github.states_of(pull.head)[-1] == "success"


@slow
def test_a_status_waits_until_an_unanswered_one_can_no_longer_land(github, checked, monkeypatch):
    monkeypatch.setattr("tracker.integrations.github.delivery.SECONDS_TO_LAND", 60)
    pull = checked.open()
    github.fail("POST .*/statuses/")
    checked.sync(patience=0)
    checked.finish()
    assert "still pending" in checked.sync(patience=0)
    assert (github.statuses, len(pull.said_by())) == ([], 1)


@slow
def test_a_token_that_may_not_set_statuses_still_comments(github, checked):
    github.fail("POST .*/statuses/", 403, times=2, message="Resource not accessible by personal access token")
    pull = checked.open()
    checked.sync()
    checked.finish()
    assert "not accessible" in checked.sync()
    assert (github.statuses, len(pull.said_by())) == ([], 1)
    retry_failed(checked.project)
    checked.sync()
    assert github.states_of(pull.head) == ["success"]
