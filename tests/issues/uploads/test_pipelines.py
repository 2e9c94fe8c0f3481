"""The manual's pipelines, in the checkouts and with the variables that Jenkins and GitHub Actions make."""

import json
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.issues.uploads.support import UNKNOWN, pytest_log, upload
from tests.issues.uploads.test_sending import allclose, token
from tests.support import BAD, GOOD, Repository
from tracker.base.errors import UserError
from tracker.cli import console
from tracker.issues.uploads import ci, inbox
from tracker.issues.uploads.receiving import reread
from tracker.jobs.revisions import poll
from tracker.models import InboxTest, Project, Upload
from tracker.server.http import http_server

ROOT = Path(__file__).parents[3]
MANUAL = (ROOT / "docs/ci-upload.md").read_text()
PULL_REQUEST = {"BRANCH_NAME": "PR-7", "GIT_BRANCH": "PR-7", "CHANGE_ID": "7", "CHANGE_TARGET": "main"}


@pytest.fixture
def commits(repository, track, tmp_path, monkeypatch):
    """The working folder is a clone, on Jenkins's merge of main into the feature."""
    commits = {"built": repository.commit(BAD)}
    repository.git("checkout", "-q", "-b", "feature")
    commits["feature"] = repository.commit(GOOD)
    repository.git("checkout", "-q", "main")
    commits["tip"] = repository.commit()
    track()
    workspace = Repository(tmp_path / "workspace")
    workspace.git("fetch", "-q", repository.path, "+refs/heads/*:refs/remotes/origin/*")
    workspace.git("checkout", "-q", commits["feature"])
    workspace.git("merge", "-q", "--no-edit", commits["tip"])
    commits["merge"] = workspace.git("rev-parse", "HEAD")
    (workspace.path / "ctest.log").write_text(UNKNOWN)
    monkeypatch.chdir(workspace.path)
    monkeypatch.setattr(console, "open_database", lambda: None)  # the test's is open
    return commits


@pytest.fixture
def url(commits, monkeypatch):
    monkeypatch.setenv("ALLCLOSE_TOKEN", token())
    with http_server() as url:
        yield url


def check_out(commit):
    subprocess.run(["git", "checkout", "-q", commit], check=True)


def uploaded(commits):
    """For each upload: the revision that it counts for, or else its commit, its pull request and its base."""
    names = {commit: name for name, commit in commits.items()}
    return [
        (names[each.unmerged], each.pull, names[each.base.name]) if each.unmerged else names[each.revision.name]
        for each in Upload.objects.order_by("pk")
    ]


def example(language):
    return MANUAL.partition(f"```{language}")[2].partition("```")[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("head", "variables", "stored"),
    [
        ("built", {"BRANCH_NAME": "main", "GIT_BRANCH": "main"}, ["built"]),
        ("feature", {"GIT_BRANCH": "origin/feature"}, [("feature", None, "built")]),
        ("feature", PULL_REQUEST, [("feature", 7, "built")]),
        ("merge", PULL_REQUEST, [("feature", 7, "tip")]),
        ("merge", PULL_REQUEST | {"CHANGE_FORK": "stranger"}, []),
        ("merge", {"ghprbPullId": "7"}, []),
    ],
    ids=["main", "other branch", "pull request", "merged pull request", "fork", "plain job's pull request"],
)
def test_the_jenkins_example(commits, url, head, variables, stored):
    condition, line = re.findall(r"\bsh\b[^']*'(.*)'", example("groovy").partition("post")[2])
    check_out(commits[head])
    variables = {**os.environ, **variables, "GIT_COMMIT": commits[head], "ALLCLOSE_URL": url, "PYTHONPATH": str(ROOT)}
    if subprocess.run(["sh", "-xec", condition], env=variables).returncode == 0:
        line = line.replace("allclose", f"{sys.executable} -m tracker.cli", 1).replace("gfx90a", "local")
        subprocess.run(["sh", "-xec", line], env=variables, check=True)
    assert uploaded(commits) == stored


@pytest.mark.slow
def test_the_github_actions_example_with_real_pytest(commits, url, repository, tmp_path):
    script = textwrap.dedent(example("yaml").partition("run: |\n")[2]).replace("h100", "local")

    def build(ref, pull="", before_upload=lambda: None, **variables):
        """As actions/checkout leaves it: one commit deep."""
        job = Repository(tmp_path / f"job{len(list(tmp_path.glob('job*')))}")
        job.git("fetch", "-q", "--depth=1", repository.path.as_uri(), ref)
        job.git("checkout", "-q", "FETCH_HEAD")
        subprocess.run([sys.executable, "-m", "pytest", "--junitxml=junit.xml"], cwd=job.path, env=bare, check=False)
        before_upload()
        variables = {**os.environ, "ALLCLOSE_URL": url, "PULL": pull, **variables}
        return subprocess.check_output(["bash", "-eo", "pipefail", "-c", script], cwd=job.path, env=variables)

    def drop_the_merge():
        repository.git("update-ref", "-d", "refs/pull/7/merge")
        repository.git("reflog", "expire", "--expire=now", "--all")
        repository.git("gc", "-q", "--prune=now")

    bare = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    commits["tested"] = repository.commit(files={"test_old.py": "def test_old(): assert 1 == 2"})
    assert json.loads(build("main"))["uploads"][0]["unknown"] == 1
    repository.git("checkout", "-q", commits["feature"])
    commits["fork"] = repository.commit(files={"test_new.py": "def test_new(): assert 3 == 4"})
    repository.git("update-ref", "refs/pull/7/head", "HEAD")
    repository.git("checkout", "-q", commits["tested"])
    repository.git("merge", "-q", "--no-edit", commits["fork"])
    repository.git("update-ref", "refs/pull/7/merge", "HEAD")
    repository.git("checkout", "-q", "main")

    assert b"no token" in build("refs/pull/7/merge", "7", ALLCLOSE_TOKEN="")
    for before_upload in (drop_the_merge, lambda: None):
        merge = repository.git("rev-parse", "refs/pull/7/merge")
        cases = json.loads(build("refs/pull/7/merge", "7", before_upload))["uploads"][0]["unmerged"]["cases"]
        assert [(each["name"], each["change"]) for each in cases] == [
            ("test_new", "new"),
            ("test_old", "same"),
        ]
        parents = "-p", commits["tested"], "-p", commits["fork"]
        tree = repository.git("merge-tree", "--write-tree", commits["tested"], commits["fork"])
        repository.git("update-ref", "refs/pull/7/merge", repository.git("commit-tree", tree, *parents, "-m", merge))
    assert uploaded(commits) == ["tested", *[("fork", 7, "tested")] * 2]


@pytest.mark.slow
def test_any_name_of_an_unmerged_commit_will_do_and_a_typo_will_not(commits, repository):
    project = Project.objects.get()
    repository.git("update-ref", "refs/pull/7/head", commits["feature"])
    for name in (commits["feature"], commits["feature"][:8], "feature", "refs/pull/7/head"):
        upload(project, UNKNOWN, name)
    assert uploaded(commits) == [("feature", None, "built"), ("feature", 7, "built")]
    repository.git("checkout", "-q", commits["feature"])
    commits["fork"] = repository.commit()
    repository.git("update-ref", "refs/pull/9/head", "HEAD")
    upload(project, UNKNOWN, commits["fork"][:8], pull=9)
    assert uploaded(commits)[-1] == ("fork", 9, "built")
    for name, pull in (("featrue", None), ("featrue", 7), ("refs/pull/8/head", None), ("0" * 40, None), ("a b", 7)):
        with pytest.raises(UserError, match=f"Unknown revision '{name}'"):
            upload(project, UNKNOWN, name, pull=pull)
    repository.path.rename(repository.path.with_name("moved"))
    with pytest.raises(UserError, match="Cannot read"):
        upload(project, UNKNOWN, "0" * 40, pull=7)


@pytest.mark.slow
def test_an_authors_merge_is_a_commit_of_its_own_and_stays_apart_once_it_joins_the_branch(commits, repository):
    project = Project.objects.get()
    repository.git("fetch", "-q", Path.cwd(), "+HEAD:feature")
    upload(project, UNKNOWN, commits["merge"], pull=7)
    repository.git("merge", "-q", "--ff-only", "feature")
    poll(project)
    list(reread(project))
    assert (project.tip.name, InboxTest.objects.count()) == (commits["merge"], 0)
    assert upload(project, UNKNOWN, commits["merge"]).unknown == 1
    assert uploaded(commits) == [("merge", 7, "tip"), "merge"]


@pytest.mark.slow
def test_a_branch_that_is_older_than_a_fix_is_not_blamed(commits):
    project = Project.objects.get()
    upload(project, UNKNOWN, commits["built"])
    inbox.accept(project.inbox.get(), "tests")
    upload(project, pytest_log(passed=["tests/test_pool.py::test_max_pool"]), commits["tip"])
    assert upload(project, UNKNOWN, "feature").unmerged.summary == "1 same"
    merged = upload(project, UNKNOWN, commits["merge"], parents=(commits["feature"], commits["tip"]))
    assert merged.unmerged.summary == "1 broke"
    with pytest.raises(UserError, match="Unknown revision"):  # it may be the branch's, on a mirror that lags
        upload(project, UNKNOWN, "0" * 40, parents=(commits["tip"],))


@pytest.mark.parametrize("is_remote", [True, False])
def test_head_is_what_ci_checked_out_and_not_the_tip(commits, url, is_remote):
    def upload():
        where, variables = (["--server", url], {}) if is_remote else ([], {"JENKINS_HOME": "/var/jenkins"})
        return allclose("upload", "kernels", "ctest.log", "--revision", "HEAD", *where, **variables)

    assert "new: tests/test_pool.py::test_max_pool" in upload()
    check_out(commits["built"])
    upload()
    assert uploaded(commits) == [("merge", None, "tip"), "built"]
    Path(".git").rename("no checkout")
    with pytest.raises(UserError, match="Name the commit by its id"):
        upload()


def test_by_hand_on_the_server_head_is_the_tip(commits):
    allclose("upload", "kernels", "ctest.log", "--revision", "HEAD")
    assert uploaded(commits) == ["tip"]


@pytest.mark.slow
def test_a_pull_requests_build_that_cannot_upload_does_not_fail(commits, url):
    def upload(*more, revision="HEAD", server=url, **variables):
        return allclose(
            "upload", "kernels", "ctest.log", "--revision", revision, "--server", server, *more, **variables
        )

    on_github = {"GITHUB_REF": "refs/pull/7/merge"}
    for reason, options in [
        ("ALLCLOSE_TOKEN", PULL_REQUEST | {"ALLCLOSE_TOKEN": None}),
        ("ALLCLOSE_TOKEN", on_github | {"ALLCLOSE_TOKEN": ""}),
        ("must be an http", PULL_REQUEST | {"server": ""}),
        ("give --pull", {"gitlabMergeRequestId": "1234", "revision": "main"}),
    ]:
        assert re.search(f"nothing was uploaded.*{reason}", upload(**options))
    with pytest.raises(UserError, match="Unknown revision"):
        upload(revision="mian", **on_github)
    with pytest.raises(UserError, match="ALLCLOSE_TOKEN"):
        upload("--pull", 7, ALLCLOSE_TOKEN="", **PULL_REQUEST)
    assert uploaded(commits) == []


@pytest.mark.parametrize(
    ("variables", "event", "number"),
    [
        (PULL_REQUEST, {}, 7),
        ({"CHANGE_ID": "7"}, {"pull_request": None}, None),
        ({"ghprbPullId": "7"}, {}, 7),
        ({"gitlabMergeRequestId": "1234", "gitlabMergeRequestIid": "7"}, {}, 7),
        ({"CI_MERGE_REQUEST_IID": "7"}, {}, 7),
        ({"GITHUB_REF": "refs/pull/7/merge"}, {}, 7),
        ({"GITHUB_REF": "refs/heads/pull/7/merge"}, {"ref": "refs/heads/pull/7/merge"}, None),
        ({"GITHUB_REF": "refs/heads/main"}, {"pull_request": {"number": 7, "merged": False}}, 7),
        ({"GITHUB_REF": "refs/heads/main"}, {"pull_request": {"number": 7, "merged": True}}, None),
    ],
)
def test_the_number_comes_from_the_variables(variables, event, number, tmp_path, monkeypatch):
    (file := tmp_path / "event.json").write_text(json.dumps(event))
    for name, value in (variables | {"GITHUB_EVENT_PATH": str(file)}).items():
        monkeypatch.setenv(name, value)
    assert ci.pull_request_number() == number
