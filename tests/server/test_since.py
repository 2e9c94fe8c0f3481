"""Nothing older than a project's oldest revision runs, whatever becomes of that revision."""

import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support import BAD
from tracker.base.errors import UserError
from tracker.issues.projects import add_project, update_project
from tracker.jobs import claims, revisions
from tracker.jobs.queue import request_runs
from tracker.models import Environment, Job, Project, Token
from workers.protocol import Claim

DAY = "2024-01-{:02}T00:00Z".format


@pytest.fixture
def commits(repository):
    return [repository.commit(BAD if day == 1 else None, date=DAY(day)) for day in (1, 2, 3, 4)]


@pytest.fixture
def project(commits, track):
    return track(since=commits[2]).project


def subjects(project):
    revisions.poll(project)
    return list(project.revisions.exclude(position=None).order_by("position").values_list("subject", flat=True))


@pytest.mark.parametrize("new_mirror", [False, True])
def test_after_a_force_push_over_it(repository, commits, project, new_mirror):
    repository.git("reset", "-q", "--hard", commits[1])
    repository.commit(date=DAY(5))
    if new_mirror:
        shutil.rmtree(revisions.mirror_of(project).path)
    assert subjects(project) == ["Change 5"]


def test_after_a_force_push_among_commits_of_one_second(repository, track):
    commits = [repository.commit(date=DAY(1)) for _ in range(3)]
    project = track(since=commits[2]).project
    repository.git("commit", "-q", "--amend", "-m", "Reworded", date=DAY(1))
    assert subjects(project) == ["Reworded"]


def test_after_a_rebase_of_the_whole_history(repository, project):
    repository.git("rebase", "-q", "--root", "--force-rebase", date=DAY(9))
    assert subjects(project) == ["Change 3", "Change 4"]


def test_after_a_merge_pushes_it_off_the_first_parents(repository, commits, project):
    repository.git("switch", "-qC", "main", commits[0])
    repository.commit(date=DAY(5))
    repository.git("merge", "-q", "-m", "Merge", commits[3], date=DAY(6))
    assert subjects(project) == ["Merge"]


def test_with_nothing_newer_left_the_poll_fails_and_says_so(repository, commits, project):
    repository.git("reset", "-q", "--hard", commits[1])
    with pytest.raises(UserError, match=f"The oldest revision, {commits[2][:10]}, is gone"):
        revisions.poll(project)
    assert not project.revisions.filter(name__in=commits[:2]).exists()


def test_a_poll_that_began_before_it_was_set_does_not_undo_it(commits, track, monkeypatch):
    project, listing = track().project, revisions.list_revisions

    def list_as_it_is_set(polled):
        monkeypatch.undo()
        update_project(Project.objects.get(), since=commits[2])
        return listing(polled)

    monkeypatch.setattr(revisions, "list_revisions", list_as_it_is_set)
    assert subjects(project) == subjects(project) == ["Change 3", "Change 4"]


def test_a_job_that_a_runner_holds_on_an_older_revision_does_not_come_back(commits, track):
    tracked = track()
    environment = tracked.project.environments.get()
    request_runs(tracked.add().issue.cases.all(), [tracked.project.revisions.get(position=0)], [environment])
    assert claims.claim(Claim(runner="box", installs_packages=True, environment=environment.pk), Token())
    update_project(tracked.project, since=commits[2])
    assert not Job.objects.exists()


def test_after_its_release_is_yanked(db, tmp_path, monkeypatch):
    def publish(yanked=""):
        link = '<a href="kernels-{0}-py3-none-any.whl"{1}>kernels-{0}-py3-none-any.whl</a>'.format
        links = [link(version, " data-yanked" * (version == yanked)) for version in ("1.2", "1.9", "1.10")]
        (tmp_path / "kernels/index.html").write_text("".join(links))

    (tmp_path / "kernels").mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as index:
        threading.Thread(target=index.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://127.0.0.1:{index.server_port}/")
        publish()
        add_project(project := Project(name="p", kind="pypi", location="kernels", since="1.9"), Environment())
        publish(yanked="1.9")
        revisions.poll(project)
        index.shutdown()
    assert [revision.name for revision in project.revisions.exclude(position=None)] == ["1.10"]
