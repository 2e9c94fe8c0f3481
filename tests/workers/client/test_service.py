import os
import signal
import subprocess
import sys

import pytest
import redis

from tests.workers.support import TOKEN, wait_until
from tracker.base.errors import UserError
from tracker.cli import app
from workers.client.celery_worker import WorkerGroup
from workers.client.pool import MachineFault
from workers.client.service import Heartbeats
from workers.protocol import WORK_TASK, queue_name, runner_queue_name
from workers.shared.broker import make_app
from workers.shared.errors import SettingError

WITHOUT_DJANGO = "import sys; sys.modules['django'] = None; from tracker.cli import main; main()"


def announce(broker_url):
    with make_app(broker_url) as celery:
        celery.send_task(WORK_TASK, args=[1], queue=queue_name(1))


@pytest.mark.slow
def test_a_runner_takes_messages_that_are_for_it_alone(bench, broker_url):
    bench.queue(job := bench.job("command", "true"))
    workers = WorkerGroup(bench.runner, broker_url)
    workers.serve(1)
    with make_app(broker_url) as celery:
        celery.send_task(WORK_TASK, args=[1], queue=runner_queue_name(1, bench.runner.name))
    wait_until(lambda: job.id in bench.results)
    workers.stop()
    assert bench.results[job.id].outcome == "pass"


def test_the_command_serves_without_django_and_hands_its_work_back_when_stopped(bench, redis_url, tmp_path):
    bench.queue(job := bench.job("command", "echo $CUDA_VISIBLE_DEVICES $REDIS_URL $ALLCLOSE_RUNNER_TOKEN"))
    bench.queue(bench.job("command", f"touch {tmp_path}/started; sleep 600"))
    announce(redis_url)
    variables = {**os.environ, "ALLCLOSE_URL": bench.url, "ALLCLOSE_RUNNER_TOKEN": TOKEN, "REDIS_URL": redis_url}
    argv = [sys.executable, "-c", WITHOUT_DJANGO, "runner", "p/local", "--gpus", "0", "--name", "n", "--home", tmp_path]
    with subprocess.Popen(argv, env=variables, stderr=subprocess.PIPE, text=True) as runner:
        try:
            wait_until((tmp_path / "started").exists)
        finally:
            runner.send_signal(signal.SIGTERM)
        log = runner.stderr.read()
    assert (runner.returncode, bench.results[job.id].log, bench.progress[-1].finished) == (0, "0\n", True)
    assert (bench.heartbeats[0].runner, bench.heartbeats[0].slots, bench.heartbeats[0].devices) == ("n", 1, ["0"])
    assert ": 1 pass in " in log and ": 1 handed back in " in log


@pytest.mark.parametrize(
    ("arguments", "variables", "message"),
    [
        (["p/typo"], {}, "no environment 'p/typo'"),
        (["local"], {}, "PROJECT/ENV"),
        (["p/local", "--gpus", "0", "--slots", "1"], {}, "not both"),
        (["p/local", "--server", "tracker:8000"], {}, "http://"),
        (["p/local"], {"ALLCLOSE_RUNNER_TOKEN": "wrong"}, "refused the runner token"),
        (["p/local"], {"ALLCLOSE_RUNNER_TOKEN": ""}, "Set ALLCLOSE_RUNNER_TOKEN"),
        (["p/local"], {"REDIS_URL": "redis://localhost:port"}, "REDIS_URL"),
        (["p/local"], {"ALLCLOSE_BUILD_HOURS": "-1"}, "ALLCLOSE_BUILD_HOURS"),
    ],
)
def test_a_mistake_ends_the_command_with_one_line(bench, tmp_path, monkeypatch, arguments, variables, message):
    monkeypatch.setattr("tracker.cli.runner._show_log", lambda: None)
    good = {"ALLCLOSE_URL": bench.url, "ALLCLOSE_RUNNER_TOKEN": TOKEN, "REDIS_URL": f"redis+socket://{tmp_path}/s"}
    for name, value in (good | variables).items():
        monkeypatch.setenv(name, value)
    with pytest.raises((UserError, SettingError), match=message):
        app(["runner", "--home", str(tmp_path), *arguments], standalone_mode=False)


def test_heartbeats_wait_for_the_server_and_tell_of_each_change_at_once(bench, monkeypatch):
    monkeypatch.setattr("workers.client.service.HEARTBEAT_SECONDS", 600)
    monkeypatch.setattr("workers.client.service.RETRY_SECONDS", 0.01)
    outages, answer, served = [(None, b""), (502, b""), (404, b"a proxy"), (200, b"a page")], bench.answer, set()
    bench.answer = lambda *request: outages.pop() if outages else answer(*request)
    bench.environments["p/new"] = 2
    with Heartbeats(bench.runner, served.add) as heartbeats:
        heartbeats.offer(["p/local"])
        wait_until(lambda: served == {1})
        heartbeats.offer(["p/local", "p/new"])
        wait_until(lambda: served == {1, 2})
        bench.runner.pool.withdraw(2, None, MachineFault("No GPU.", probe=str))
        wait_until(lambda: bench.heartbeats[-1].out_of_service == {2: "No GPU."})
        assert bench.heartbeats[-1].assigned == {"p/local": 1, "p/new": 2}


def test_out_of_service_a_runner_leaves_messages_to_others(bench, redis_url):
    group, pool = WorkerGroup(bench.runner, redis_url), bench.runner.pool
    broker = redis.Redis(unix_socket_path=redis_url.removeprefix("redis+socket://"))

    def listeners():
        return broker.info("clients")["blocked_clients"]

    group.serve(1)
    try:
        wait_until(lambda: listeners() == 2)
        pool.withdraw(1, None, MachineFault("No GPU.", probe=str))
        wait_until(lambda: listeners() == 0)
        bench.queue(job := bench.job("command", "true"))
        announce(redis_url)
        assert broker.llen(queue_name(1)) == 1
        pool.probe_again()
        wait_until(lambda: job.id in bench.results)
    finally:
        group.stop()
