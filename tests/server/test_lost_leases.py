"""A job answers only for a runner that is lost while it runs."""

import json
import threading

import pytest
from django.db import OperationalError

from tests.jobs.test_queue import Runner, lose_the_runner
from tests.servers import wait_until
from tests.support import BAD
from tracker.jobs import claims, leases
from tracker.jobs.queue import request_runs
from tracker.models import Case, Job, Lease, Run, Token
from tracker.server.http import http_server
from workers.client.runner import Runner as RealRunner
from workers.machine.slots import Slot


def queue(tracked, *commands):
    for number, line in enumerate(commands):
        tracked.add(line, name=f"case{number}")
    request_runs(Case.objects.order_by("pk"), [tracked.project.tip], tracked.project.environments.all())
    return list(Job.objects.order_by("rank", "pk").values_list("pk", flat=True))


@pytest.fixture
def runner(client, tracked):
    return Runner(client, tracked.project.environments.get())


def test_a_runner_that_is_killed_before_any_job_starts_costs_no_job(tracked, runner):
    jobs = queue(tracked, "true", "false")
    for _ in range(8):
        assert [job["id"] for job in runner.claim()["jobs"]] == jobs
        lose_the_runner()
    assert not Run.objects.exists()


def test_only_the_job_that_was_running_is_given_up(tracked, runner):
    first, killer, last = queue(tracked, "true", "kill", "false")
    while Job.objects.filter(pk=killer).exists():
        runner.post(f"leases/{runner.claim()['lease']}/progress", {"starting": killer})
        lose_the_runner()
    assert list(Run.objects.values_list("job_number", "outcome")) == [(killer, "inconclusive")]
    assert list(Job.objects.order_by("pk").values_list("pk", "leases_lost", "runners_lost")) == [
        (first, 0, 0),
        (last, 0, 0),
    ]


@pytest.mark.slow
def test_an_outage_of_the_server_counts_against_no_job(tracked, tmp_path, settings):
    settings.LEASE_SECONDS = 0.4
    queue(tracked, f"touch {tmp_path}/started; until [ -e {tmp_path}/go ]; do sleep 0.05; done")
    with http_server(runners_only=True) as url:
        runner = RealRunner(url, Token.issue(Token.Kind.RUNNER)[1], tmp_path / "runner", "box")
        thread = threading.Thread(target=runner.work, args=[tracked.project.environments.get().pk], daemon=True)
        thread.start()
        wait_until((tmp_path / "started").exists)
    try:
        threading.Event().wait(0.5)  # for a heartbeat to find nobody there
        lose_the_runner()  # as a scheduler of its own does meanwhile
        with http_server(port=int(url.rpartition(":")[2]), runners_only=True):
            wait_until(Lease.objects.exists)
            assert Job.objects.get().leases_lost == 0
            (tmp_path / "go").touch()
            wait_until(lambda: not Lease.objects.exists())
    finally:
        runner.stop()
        thread.join()
    assert Run.objects.get().outcome == "pass"


def test_while_the_database_is_down_a_runner_is_told_to_keep_trying(tracked, runner, monkeypatch):
    def fail(*_):
        raise OperationalError("connection refused")

    queue(tracked, "true")
    batch = runner.claim()
    monkeypatch.setattr(leases, "store_results", fail)
    assert runner.report(batch, outcome="pass") == 503


def test_jobs_that_may_have_killed_a_runner_together_run_one_at_a_time(tracked, tmp_path):
    queue(tracked, *(f"mkdir {tmp_path}/busy && sleep 0.3 && rmdir {tmp_path}/busy # {n}" for n in range(2)))
    Job.objects.update(likely_seconds=claims.BATCH_SECONDS, runners_lost=claims.RUNNERS_LOST_IN_COMPANY)
    with http_server(runners_only=True) as url:
        slots = [Slot(), Slot()]
        runner = RealRunner(url, Token.issue(Token.Kind.RUNNER)[1], tmp_path / "runner", "box", slots)
        threads = [threading.Thread(target=runner.work, args=[Job.objects.first().environment_id]) for _ in slots]
        for step in (threading.Thread.start, threading.Thread.join):
            list(map(step, threads))
        runner.stop()
    assert list(Run.objects.values_list("outcome", flat=True)) == ["pass", "pass"]


@pytest.mark.slow
def test_a_job_that_really_kills_its_runner_is_given_up_and_verify_says_what_it_waits_for(
    allclose, repository, tmp_path
):
    repository.commit(BAD)
    allclose.variables["ALLCLOSE_LEASE_SECONDS"] = "1"
    allclose("project", "add", "p", "--git", repository.path, "--sandbox", "none")
    lines = {"before": "exit 1", "killer": f"kill -9 $(cat {tmp_path}/pid); sleep 60", "after": "exit 1 # too"}
    for name, line in lines.items():
        allclose("case", "add", "p", "--issue", 1, "--name", name, "--command", line)
    outputs = []
    for _ in range(8):
        process = allclose.start("verify", "p")
        (tmp_path / "pid").write_text(str(process.pid))
        outputs.append(process.communicate(timeout=120)[0])
        if process.returncode == 0:
            break
    assert "Waiting for " in outputs[1] and "If it was killed, its lease runs out in" in outputs[1]
    [issue] = json.loads(allclose("status", "p", "--json"))["issues"]
    outcomes = {case["name"]: {run["outcome"] for run in case["runs"]} for case in issue["cases"]}
    assert outcomes == {"before": {"error"}, "killer": {"inconclusive"}, "after": {"error"}}
    assert process.returncode == 0
