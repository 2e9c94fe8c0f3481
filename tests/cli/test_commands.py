"""The real command, as design and manual give it."""

import json
import os
import signal
import sqlite3

import httpx
import numpy as np
import psutil
import pytest

from tests.servers import wait_until
from tests.support import BAD, CHECK, GOOD
from tracker.server.demo.bugs import BUGS

LOG = """\
FAIL: test_dense (__main__.Layers)
AssertionError:
Not equal to tolerance rtol=1e-05, atol=1e-07
Mismatched elements: 570 / 1024 (55.7%)
Max absolute difference: 0.0065
Max relative difference: inf
"""


def issues(allclose):
    return json.loads(allclose("status", "p", "--json"), parse_constant=pytest.fail)["issues"]


def dump(allclose):
    with sqlite3.connect(allclose.home / "allclose.sqlite3") as database:
        return [line for line in database.iterdump() if not line.startswith('INSERT INTO "tracker_project"')]


@pytest.mark.slow
def test_a_pasted_log_becomes_a_closed_issue(allclose, repository, tmp_path):
    bad = repository.commit(BAD)
    (log := tmp_path / "report.txt").write_text(LOG)
    allclose("project", "add", "p", "--git", repository.path)
    allclose("project", "set", "p", "--flake-seconds", 0)
    assert "1 case added" in allclose("import", "p", log)
    log.write_bytes(LOG.replace("\n", "\r\n").encode("utf-16"))
    assert "0 cases added, 1 already there" in allclose("import", "p", log)
    [issue] = issues(allclose)
    assert "has no reproducer" in issue["blockers"][0]

    allclose("case", "add", "p", "--issue", 1, "--name", issue["cases"][0]["name"], "--command", CHECK)
    assert "1 run: 1 mismatch" in allclose("verify", "p", "--revision", bad[:7])
    fix = repository.commit(GOOD)
    assert f"fixed by {fix[:10]}" in allclose("verify", "p")
    [issue] = issues(allclose)
    assert (issue["state"], issue["fixed_by"], issue["url"]) == ("closed", fix, "/projects/p/issues/1/")
    first = issue["cases"][0]["runs"][0]
    assert (first["revision"], first["environment"], first["mismatch_percent"]) == (bad, "local", 75)


@pytest.mark.slow
def test_onnx_folders_run_on_each_backend(allclose, repository, tmp_path):
    head = repository.commit()
    bugs = [bug for bug in BUGS if bug.name in ("min_nan_scalar", "pad_avgpool_fusion")]
    for bug in bugs:
        bug.write(tmp_path / bug.name)
    allclose("project", "add", "p", "--git", repository.path)
    allclose("env", "add", "p", "ref", "--backend", "reference")
    allclose("case", "add", "p", "--onnx", *(tmp_path / bug.name for bug in bugs), "--issue", 81)
    allclose("verify", "p", "--revision", head)
    [issue] = issues(allclose)
    assert [case["name"] for case in issue["cases"]] == [bug.name for bug in bugs]
    for case in issue["cases"]:
        assert {(run["environment"], run["outcome"]) for run in case["runs"]} == {("local", "pass"), ("ref", "pass")}


@pytest.mark.slow
def test_bad_input_gets_one_line_and_changes_nothing(allclose, repository, tmp_path):
    repository.commit()
    allclose("project", "add", "p", "--git", repository.path)
    BUGS[0].write(tmp_path / "whole")
    BUGS[0].write(tmp_path / "corrupt")
    (tmp_path / "corrupt/model.onnx").write_bytes(b"not a model")
    (tmp_path / "prose.txt").write_text("It looks wrong to me.")
    add = ("case", "add", "p", "--issue", 1)
    before = dump(allclose)
    for words, arguments in {
        "Cannot read": ("project", "add", "q", "--git", tmp_path / "nowhere"),
        "already a project": ("project", "add", "p", "--git", repository.path),
        "Bad name": ("project", "add", "a/b", "--git", repository.path),
        "KEY=VALUE": ("env", "add", "p", "gpu", "--set", "oops"),
        "no project named": ("status", "q"),
        "No such file": ("import", "p", tmp_path / "missing.log"),
        "No failure was recognised": ("import", "p", tmp_path / "prose.txt"),
        "model.onnx": (*add, "--onnx", tmp_path / "whole", tmp_path / "corrupt"),
        "Unknown revision": ("verify", "p", "--revision", "f00dfeed"),
        "finite number": (*add, "--name", "x", "--command", "true", "--rtol", "nan"),
        "regular expression": (*add, "--name", "x", "--command", "true", "--expect", "("),
        "Missing option": ("case", "add", "p"),
    }.items():
        assert words in allclose.refuses(*arguments)
    assert dump(allclose) == before


@pytest.mark.first_start
def test_parse_and_compare_need_no_database(allclose, tmp_path):
    (tmp_path / "log").write_text(LOG)
    [failure] = json.loads(allclose("parse", tmp_path / "log", "--json"))["failures"]
    assert (failure["mismatched"], failure["max_rel_diff"]) == (570, "inf")
    np.save(tmp_path / "a.npy", [1.0, 2.5, np.nan])
    np.save(tmp_path / "b.npy", [1.0, 2.0, np.nan])
    answer = json.loads(allclose("compare", tmp_path / "a.npy", tmp_path / "b.npy", "--rtol", 0.125, "--json"))
    assert [answer[key] for key in ("outcome", "mismatched", "max_abs_diff", "tolerance_used")] == [
        "mismatch",
        1,
        0.5,
        2,
    ]
    np.save(tmp_path / "a.npy", np.array([{}]), allow_pickle=True)
    assert "never loaded" in allclose.refuses("compare", tmp_path / "a.npy", tmp_path / "b.npy")
    assert not allclose.home.exists()


@pytest.mark.slow
def test_serve_finds_new_commits_leaves_nothing_behind_and_resumes(allclose, repository, tmp_path):
    hang, started = tmp_path / "hang", tmp_path / "started"
    hang.touch()
    repository.commit(f"test -e {hang} && touch {started} && sleep 600; {BAD}")
    allclose("project", "add", "p", "--git", repository.path, "--allow-path", tmp_path)
    allclose("project", "set", "p", "--poll-seconds", 1)
    allclose("case", "add", "p", "--issue", 1, "--name", "dense", "--command", CHECK)

    with allclose.start("serve", "--port", 0) as server:
        try:
            link = server.stdout.readline().split()[-1]
            with httpx.Client(trust_env=False) as browser:
                proof = {"X-CSRFToken": browser.get(link).cookies["csrftoken"]}
                assert browser.post(f"{link}use/", headers=proof).status_code == 302
            assert httpx.get(link, trust_env=False).status_code == 403
            wait_until(started.exists)
            children = psutil.Process(server.pid).children(recursive=True)
        finally:
            server.send_signal(signal.SIGINT)
        assert (server.wait(30), server.stderr.read()) == (0, "")
    assert children
    assert [child for child in children if child.is_running() and child.status() != psutil.STATUS_ZOMBIE] == []

    hang.unlink()
    with allclose.start("serve", "--port", 0) as server:
        try:
            server.stdout.readline()
            fix = repository.commit(GOOD)
            wait_until(lambda: issues(allclose)[0]["fixed_by"] == fix)
            allclose("verify", "p")
        finally:
            server.terminate()


@pytest.mark.slow
def test_a_second_server_process_answers_and_ends_with_the_first(allclose):
    with allclose.start("serve", "--port", 0, "--processes", 2) as server:
        try:
            link = server.stdout.readline().split()[-1]
            [second] = psutil.Process(server.pid).children()
            server.send_signal(signal.SIGSTOP)
            assert httpx.get(link.partition("/sign-in")[0] + "/sign-in/", trust_env=False).status_code == 200
        finally:
            server.kill()
        wait_until(lambda: not second.is_running() or second.status() == psutil.STATUS_ZOMBIE, seconds=10)


@pytest.mark.slow
def test_verifying_a_revision_says_why_a_run_ended_in_an_error(allclose, repository):
    head = repository.commit()
    allclose("project", "add", "p", "--git", repository.path)
    allclose("case", "add", "p", "--issue", 1, "--name", "dense", "--command", "python -c 'import absent_module'")
    assert "Error: ModuleNotFoundError: No module named 'absent_module'" in allclose("verify", "p", "--revision", head)


@pytest.mark.slow
@pytest.mark.first_start
def test_the_first_command_tells_a_terminal_what_it_waits_for(allclose):
    screen, terminal = os.openpty()
    with os.fdopen(screen, "rb", buffering=0) as shown, os.fdopen(terminal, "wb") as errors:
        allclose.start("person", "list", stderr=errors).communicate(timeout=120)
        errors.write(b"\n")
        errors.flush()
        assert shown.readline().strip() == b"Setting up a new database."
