"""One project, issue, sweep or try that fails holds up no other."""

import socket

import pytest

import tracker.review.issue
from tests.integrations.support import visit
from tests.investigations.sweeps.support import RELEASE, write_suite
from tests.investigations.test_trials import on_branch
from tests.server.support import command, overview
from tests.servers import wait_until
from tests.support import BAD, GOOD, Repository, Tracked, run_data_migration
from tracker.base.errors import UserError
from tracker.integrations.github import sync
from tracker.integrations.github.importing import import_url
from tracker.investigations import sweeps, trials
from tracker.issues.projects import update_environment, update_project
from tracker.jobs import revisions
from tracker.models import Issue, Job, Project, Sweep, Trial
from tracker.ops import retention
from tracker.review.issue import review_issue
from tracker.server.scheduler import Scheduler
from tracker.server.serving import scheduling

SECRET = "made-up-secret"


def break_for(monkeypatch, module, name, is_the_one):
    """Gives the list of the calls that raised."""
    sound, calls = getattr(module, name), []

    def faulty(*arguments, **options):
        if is_the_one(*arguments):
            calls.append(arguments)
            raise ZeroDivisionError(f"{SECRET} over zero")
        return sound(*arguments, **options)

    monkeypatch.setattr(module, name, faulty)
    return calls


@pytest.fixture
def two(repository, track, tmp_path):
    """The first by name comes first in every loop."""
    other = Repository(tmp_path / "other")
    repository.commit(BAD)
    other.commit(BAD)
    return track(name="first"), Tracked(other, "second")


def is_polled(tracked):
    commit = tracked.repository.commit()
    Project.objects.filter(pk=tracked.project.pk).update(polled_at=None)
    return wait_until(lambda: tracked.project.tip.name == commit, seconds=20)


@pytest.mark.parametrize("stamp", ["253402300800", "99999999999999999", "9" * 30, "never"])
def test_a_commit_may_claim_any_date(repository, track, stamp):
    parent = repository.commit(BAD)
    tracked = track()
    who = f"tests <tests> {stamp} +0000"
    text = f"tree {repository.git('write-tree')}\nparent {parent}\nauthor {who}\ncommitter {who}\n\nLate\n"
    (file := repository.path.parent / "commit").write_text(text)
    commit = repository.git("hash-object", "-t", "commit", "-w", "--literally", str(file))
    repository.git("update-ref", "refs/heads/main", commit)
    revisions.poll(tracked.project)
    assert (tracked.project.tip.name, tracked.project.tip.dated) == (commit, None)


def test_a_poll_interval_too_long_for_a_date_is_refused_and_a_stored_one_is_shortened(two):
    first, second = two
    with pytest.raises(UserError, match="Bad poll seconds"):
        update_project(first.project, poll_seconds=2**31 - 1)
    Project.objects.filter(name="first").update(poll_seconds=2**31 - 1)
    run_data_migration("0010_problems", "shorten_poll_intervals")
    assert [each.poll_seconds for each in Project.objects.all()] == [365 * 86400, second.project.poll_seconds]


def test_a_poll_that_raises_shows_and_is_not_repeated_at_once(two, monkeypatch):
    first, second = two
    update_environment(first.project.environments.get(), secrets={"KEY": SECRET})
    calls = break_for(monkeypatch, revisions, "list_revisions", lambda project: project.name == "first")
    Project.objects.update(polled_at=None)
    with scheduling():
        assert is_polled(second) and is_polled(second)
        wait_until(lambda: "new revisions fails first ZeroDivisionError: $KEY over zero" in overview(), seconds=20)
    assert len(calls) == 1
    assert str(command("verify", "first").exception) == "ZeroDivisionError: $KEY over zero"
    monkeypatch.undo()
    first.verify()
    assert "Problems" not in overview()


def test_a_poll_that_hangs_shows_and_holds_up_no_other(two, monkeypatch):
    _, second = two
    with socket.create_server(("127.0.0.1", 0)) as silent, scheduling():
        address = f"git://127.0.0.1:{silent.getsockname()[1]}/kernels"
        Project.objects.filter(name="first").update(location=address, polled_at=None)
        silent.settimeout(20)
        with silent.accept()[0]:
            assert is_polled(second)
            monkeypatch.setattr("tracker.jobs.polling.SLOW_SECONDS", 0)
            wait_until(lambda: "new revisions fails first The poll has gone on" in overview(), seconds=20)


@pytest.fixture
def unreviewable(repository, track, monkeypatch):
    repository.commit(BAD)
    tracked = track()
    update_environment(tracked.project.environments.get(), secrets={"KEY": SECRET})
    for number in (1, 2):
        tracked.add(issue=number)
    tracked.calls = break_for(monkeypatch, tracker.review.issue, "store_summary", lambda issue: issue.number == 1)
    return tracked


def test_a_review_that_raises_shows_and_rests(unreviewable):
    scheduler = Scheduler()
    for _ in range(3):
        scheduler.step()
    scheduler.close()
    assert (len(unreviewable.calls), Job.objects.get().case.issue.number) == (1, 2)
    assert "The review of #1 fails kernels ZeroDivisionError: $KEY over zero" in overview()


@pytest.mark.slow
def test_verify_does_the_rest_then_ends_and_says_which_review_failed(unreviewable, monkeypatch):
    said = "The review of #1 fails: ZeroDivisionError: $KEY over zero"
    result = command("verify", "kernels")
    assert (isinstance(result.exception, UserError), str(result.exception)) == (True, said)
    assert "dense fails on" in result.stdout
    assert said in command("status", "kernels").stdout
    monkeypatch.undo()
    assert command("verify", "kernels").exit_code == 0
    assert "Problems" not in overview()


@pytest.mark.slow
def test_a_review_in_the_background_leaves_fetching_to_the_poll(repository, track):
    bad, _ = repository.commit(BAD), repository.commit(GOOD)
    tracked = track()
    tracked.add(known_bad=bad)
    tracked.verify()
    tracked.project.revisions.update(changed_lines=None)
    revisions.mirror_of(tracked.project).path.rename(repository.path.parent / "lost")
    Issue.objects.all().mark_for_review()
    with pytest.raises(UserError, match="has yet to be fetched"):
        review_issue(tracked.issue().pk)
    assert Project.objects.get().polled_at is None
    assert tracked.verify().state == "closed"


def test_one_issue_whose_sync_raises_holds_up_no_other(github, tracked, monkeypatch):
    upstreams = [github.add(number) for number in (1, 2)]
    for upstream in upstreams:
        import_url(tracked.project, upstream.url, "tests")
        upstream.comment("maintainer", "/allclose hold")
    break_for(monkeypatch, sync, "_follow_state_changes", lambda issue, *_: issue.number == 1)
    visit(tracked.project)
    assert tracked.issue(2).held
    assert "GitHub sync fails for #1 kernels ZeroDivisionError" in overview()


def test_a_sweep_that_raises_holds_up_no_other(two, monkeypatch):
    write_suite()
    Project.objects.update(onnx_version=RELEASE)
    for each in two:
        sweeps.request_sweeps(each.project, "tests")
    calls = break_for(monkeypatch, sweeps, "_tests", lambda sweep: sweep.environment.project.name == "first")
    for _ in range(2):
        sweeps.advance_sweeps()
    assert (len(calls), Sweep.objects.exclude(started_at=None).get().environment.project.name) == (1, "second")
    assert "A sweep cannot go on first ZeroDivisionError" in overview()
    assert str(command("sweep", "first").exception).startswith("A sweep cannot go on: ZeroDivisionError")


@pytest.mark.slow
def test_a_try_that_cannot_finish_holds_up_no_other(two, monkeypatch):
    for each in two:
        commit = on_branch(each.repository, "fix", GOOD)
        trials.approve(trials.ask_for_ref(each.project, "fix", "tests", each.add().issue), commit, "tests")
    break_for(monkeypatch, trials, "merge_of", lambda base, *_: base.project.name == "first")
    trials.advance_trials()
    assert Trial.objects.exclude(started_at=None).get().project.name == "second"
    assert "A try on #1 cannot finish first ZeroDivisionError" in overview()
    monkeypatch.undo()
    two[0].verify()
    assert not two[0].project.trials.filter(finished_at=None).exists() and "Problems" not in overview()


def test_a_whole_loop_that_fails_shows_until_it_works(transactional_db, monkeypatch):
    monkeypatch.setattr("tracker.server.scheduler.SECONDS_AFTER_FAULT", 0.05)
    monkeypatch.setattr(retention, "SECONDS_BETWEEN_PRUNINGS", 0.05)
    mended = []
    break_for(monkeypatch, retention, "prune", lambda _: not mended)
    with scheduling():
        wait_until(lambda: "The pruning fails ZeroDivisionError" in overview(), seconds=20)
        mended.append(True)
        wait_until(lambda: "Problems" not in overview(), seconds=20)
