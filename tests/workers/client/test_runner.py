import subprocess
import sys
import threading

import pytest

from tests.workers.support import wait_until
from workers.client.celery_worker import WorkerGroup
from workers.client.runner import Runner
from workers.protocol import WORK_TASK, queue_name
from workers.shared.broker import make_app


def test_results_arrive_while_the_batch_runs_and_stop_hands_the_rest_back(bench):
    done, hanging = bench.job("command", "true"), bench.job("command", "sleep 600")
    bench.queue(done, hanging, lease_seconds=0.2)
    bench.queue(bench.job("command", "true"))
    thread = bench.work_in_thread()
    wait_until(lambda: bench.results and not bench.progress[-1].results)  # a heartbeat has followed
    bench.runner.stop()
    thread.join()
    assert (list(bench.results), bench.progress[-1].finished, len(bench.batches)) == ([done.id], True, 1)


def test_a_lost_lease_drops_its_batch_and_the_next_one_runs(bench):
    bench.refusals.append(410)
    bench.queue(bench.job("command", "sleep 600", timeout=600), lease_seconds=0.2)
    assert bench.command("true").outcome == "pass"
    assert len(bench.results) == 1


def test_results_survive_a_server_restart_and_ignore_a_proxy(bench, monkeypatch):
    monkeypatch.setenv("http_proxy", bench.url)  # the stand-in would not know the routes of a proxied call
    monkeypatch.setenv("no_proxy", "")
    bench.runner = bench.new_runner()
    bench.refusals.extend([None, 503, 502])
    assert bench.command("true").outcome == "pass"
    assert not bench.refusals


def test_a_wrong_token_is_one_line_in_the_log(bench, caplog):
    Runner(bench.url, "wrong", bench.home, "stranger").work(1)
    assert ["401" in message for message in caplog.messages if "tracker" in message] == [True]


def test_reproducers_are_fetched_once_and_must_fit_their_digest(bench):
    swapped, fine = bench.job("command", "exit 1"), bench.job("command", "true")
    bench.contents[swapped.reproducer] = b"exit 0"
    assert [result.outcome for result in bench.run(swapped, fine)] == ["inconclusive", "pass"]
    bench.command("true")
    assert bench.fetched.count(fine.reproducer) == 1


def test_a_build_holds_no_slot(bench, repository, tmp_path):
    source = repository.commit({}, f"touch {tmp_path}/building; until [ -e {tmp_path}/ran ]; do sleep 0.01; done")
    bench.queue(bench.job("command", "true"), source=source)
    thread = bench.work_in_thread()
    wait_until((tmp_path / "building").exists)
    bench.command(f"touch {tmp_path}/ran")
    thread.join()
    assert [result.outcome for result in bench.results.values()] == ["pass", "pass"]


def test_one_slot_runs_one_job_at_a_time(bench, tmp_path):
    for _ in range(3):
        bench.queue(bench.job("command", f"mkdir {tmp_path}/busy && sleep 0.1 && rmdir {tmp_path}/busy"))
    for thread in [bench.work_in_thread() for _ in range(3)]:
        thread.join()
    assert [result.outcome for result in bench.results.values()] == ["pass"] * 3


@pytest.mark.slow
def test_celery_workers_start_serve_and_stop_quietly_more_than_once(bench, broker_url, capfd):
    for environment in (9001, 9002):
        group = WorkerGroup(bench.new_runner(), broker_url)
        for served in (9000, environment, environment):
            group.serve(served)
        bench.queue(job := bench.job("command", "true"), bench.job("command", "sleep 600"), lease_seconds=0.2)
        with make_app(broker_url) as app:
            app.send_task(WORK_TASK, args=[environment], queue=queue_name(environment))
        wait_until(lambda: job.id in bench.results)
        group.stop()
        assert not [thread for thread in threading.enumerate() if thread.name.startswith("allclose-900")]
    assert capfd.readouterr() == ("", "")


def test_sending_messages_needs_no_numpy():
    code = "import sys, workers.shared.broker; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
