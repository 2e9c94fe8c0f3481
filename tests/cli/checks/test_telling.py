"""What the command makes of a server's answers, and who may start a check. No case runs here."""

import json
import subprocess

import pytest
from django.utils import timezone
from typer.testing import CliRunner

from tests.api.world import Caller
from tests.cli.checks.support import branch, from_a_fork, junit_results, plant
from tests.repository import BAD, GOOD
from tests.web.world import Visitor
from tracker.base.errors import UserError
from tracker.cli import app
from tracker.cli.checks import remote
from tracker.cli.checks.order import Order
from tracker.investigations import trials
from tracker.issues import people
from tracker.issues.projects import update_project
from tracker.models import Case, Person, Trial
from tracker.ops.status import project_status
from tracker.server.http import http_server

ODD = "a<b>&[bold]\x1b[31m\x07\ufffe\nc"
PASS = {"outcome": "pass"}
WRONG = {"outcome": "mismatch", "figures": {"mismatched": 3, "total": 4, "max_abs_diff": 0.5}}
NO_GPU = {"outcome": "inconclusive", "reason": "There is no GPU."}


def token(role):
    return people.add_api_token(people.add_person(role, Person.Role[role.upper()]), "ci")[1]


@pytest.fixture
def check(tracked, repository, tmp_path):
    """Runs the command against a server that has no scheduler. It joins `check.trial`."""
    tracked.add()
    branch(repository, "topic", GOOD)
    secret = token("triager")
    with http_server() as url:

        def check(*more, ref="topic"):
            arguments = ["check", "kernels", "--ref", ref, "--server", url, "--junit", check.junit, *more]
            return CliRunner().invoke(app, list(map(str, arguments)), env={"ALLCLOSE_TOKEN": secret})

        check.junit, check.trial = tmp_path / "check.xml", trials.ask_for_ref(tracked.project, "topic", "tests")
        yield check


def finish_at_the_first_pause(monkeypatch, finish):
    monkeypatch.setattr(remote, "time", type("Time", (), {"monotonic": remote.time.monotonic, "sleep": finish}))


def test_each_change_is_shown_as_what_it_is(check, tracked, monkeypatch):
    trials.approve(trial := check.trial, trial.revision.name, "tests")
    lines = {
        "broke": ("broke", PASS, {"outcome": "error", "reason": ODD}, {}),
        "fixed": ("fixed", WRONG, PASS, {}),
        "loosened": ("changed", WRONG, PASS, {"test_changed": True, "caveat": "The old test still fails."}),
        "steady": ("same", PASS, PASS, {}),
        "known": ("same", WRONG, WRONG, {}),
        "absent": ("not compared", PASS, NO_GPU, {}),
        "sick": ("same", WRONG, WRONG, {"caveat": "The head fails too."}),
    }
    for number, (name, (*facts, more)) in enumerate(lines.items(), 2):
        plant(trial, tracked.add(name=name, issue=number), *facts, **more)
    Case.objects.filter(name="broke").update(name=ODD)
    ending = {"verdict": "broke", "finished_at": timezone.now(), "merge": trial.revision}
    finish_at_the_first_pause(monkeypatch, lambda _: Trial.objects.update(**ending))
    call = remote.Remote.call

    def in_small_pages(self, method, route, read, **options):
        return call(self, method, route, read, **options | {"params": {**options.get("params", {}), "limit": 4}})

    monkeypatch.setattr(remote.Remote, "call", in_small_pages)
    result = check()
    assert result.exit_code == 3
    odd = "a<b>&[bold] [31m \ufffe c"
    assert f"Confirmed: it breaks #2 {odd} on local: error: {odd}" in result.stderr
    assert [" ".join(line.split()) for line in result.stdout.splitlines()[2:]] == [
        "Change Case Before After",
        f"broke #2 {odd} pass error: {odd}",
        "fixed #3 fixed mismatch: 3 of 4 elements, max diff 0.5 pass",
        "changed #4 loosened mismatch: 3 of 4 elements, max diff 0.5 pass",
        "same #8 sick mismatch: 3 of 4 elements, max diff 0.5 mismatch: 3 of 4 elements, max diff 0.5",
        "",
        *("#4 loosened:", "The old test still fails.", "#8 sick:", "The head fails too."),
        *("Not compared: #7 absent:", "After the merge, inconclusive: There is no GPU."),
        *("It would fix #3: fixed", "It breaks 1 case."),
    ]
    assert junit_results(check.junit) == {
        odd.replace("\ufffe", "\ufffd"): "failure",
        **dict.fromkeys(("fixed", "steady"), "passed"),
        **dict.fromkeys(("loosened", "known", "absent", "sick"), "skipped"),
    }
    viewer, page = Visitor("viewer"), f"/trials/{trial.pk}/"
    assert "Merging it breaks 1 case" in (text := viewer.read(page))
    assert ("steady" in text, "steady" in viewer.read(page, cases="all"), "<b>" in text) == (False, True, False)


def test_a_check_with_no_result_never_looks_like_a_pass(check, repository, monkeypatch):
    def error_of(*more, **options):
        check.junit.write_text("<testsuites/>")
        result = check(*more, **options)
        assert isinstance(result.exception, UserError)
        assert junit_results(check.junit) == {"allclose check": "error"}
        return str(result.exception), result.stdout

    assert "still waits for a maintainer's approval: http://" in error_of("--timeout", 0)[0]
    assert "role of maintainer" in error_of("--approve", check.trial.revision.name)[0]
    subprocess.run(["git", "clone", "-q", repository.path, clone := repository.path.with_name("clone")], check=True)
    repository.git("-C", clone, "commit", "-q", "--allow-empty", "-m", "Not pushed")
    monkeypatch.chdir(clone)
    assert "does not have. Push it first" in error_of(ref="HEAD")[0]

    finish_at_the_first_pause(monkeypatch, lambda _: trials.cancel(check.trial, "ana cancelled it."))
    message, output = error_of("--json")
    assert (message.endswith("was cancelled. ana cancelled it."), json.loads(output)["verdict"]) == (True, "cancelled")


def test_head_is_the_pull_requests_own_commit_where_github_has_merged_it(repository, monkeypatch):
    repository.commit(BAD)
    head = branch(repository, "topic", GOOD)
    repository.git("merge", "-q", "--no-ff", "-m", "Merge", "topic")
    repository.git("clone", "-q", "--depth", "1", repository.path.as_uri(), clone := repository.path / "clone")
    monkeypatch.chdir(clone)
    monkeypatch.setenv("GITHUB_SHA", merge := repository.git("rev-parse", "HEAD"))
    for ref, commit in (("refs/pull/7/merge", head), ("refs/heads/main", merge)):
        monkeypatch.setenv("GITHUB_REF", ref)
        assert Order.of("HEAD").ref == commit


def test_only_a_commit_on_a_branch_starts_unread(tracked, repository):
    tracked.add()
    branch(repository, "topic", GOOD)
    fork = from_a_fork(repository, 7, "echo a stranger was here")
    triager, maintainer = Caller(token("triager")), Caller(token("maintainer"))

    def state(caller, ref):
        check = caller("POST", "projects/kernels/checks", {"ref": ref})
        assert [each["id"] for each in caller.items(f"projects/kernels/checks?state={check['state']}")] == [check["id"]]
        assert caller("POST", f"checks/{check['id']}/cancel")["verdict"] == "cancelled"
        return check["state"]

    assert (state(triager, "topic"), state(maintainer, "topic")) == ("waiting", "running")
    update_project(tracked.project, check_pull_requests=True)
    assert (state(triager, "topic"), state(maintainer, fork)) == ("running", "waiting")

    visitor = Visitor("maintainer", "ana")
    page = visitor.does("/projects/kernels/check/", ref="refs/pull/7/head")["HX-Redirect"]
    assert all(f'href="{page}"' in visitor.read(path) for path in ("/", "/projects/kernels/checks/"))
    assert [each["commit"] for each in project_status(tracked.project)["waiting_checks"]] == [fork]
    visitor.does(page + "approve/", commit=fork)
    assert Trial.objects.latest("pk").state == "running"
