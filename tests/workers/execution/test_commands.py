import shutil
import socket
import subprocess
import sys

import pytest

from tests.workers.support import TOKEN, Sleeper, wait_until

# Leaves a child in the process group, and a daemon that has left it; both hold the output pipe open.
STRAYS = """{0} & python -S -c 'import subprocess as s, sys; s.Popen(sys.argv[1:], start_new_session=1, stdout=2)' {0}
"""
ANY_SANDBOX = pytest.mark.parametrize("sandbox", ["", "none"])


def until_there(file):
    return f"until [ -e {file} ]; do sleep 0.01; done"


def test_the_exit_status_gives_the_outcome(bench):
    wanted = {
        "true": ("pass", 0),
        "exit 1": ("error", 1),
        "exit 77": ("skipped", 77),
        "exit 255": ("error", 255),
        "exit 134": ("crash", 134),
        "kill -SEGV $$": ("crash", 139),
        "kill -KILL 0": ("crash", 137),
        "read line": ("error", 1),
        "echo 'write: No space left on device' >&2; exit 1": ("inconclusive", 1),
        "echo 'what(): get_device_id: No device'; kill -ABRT $$": ("inconclusive", 134),
    }
    results = bench.run(*[bench.job("command", line) for line in wanted])
    assert [(result.outcome, result.exit_status) for result in results] == list(wanted.values())
    assert results[5].reason == "Killed by SIGSEGV."
    assert {"host", "cpu", "python"} <= results[0].fingerprint.keys()


def test_a_command_gets_its_variables_and_none_of_our_secrets(bench, monkeypatch):
    secrets = ("ALLCLOSE_HOME", "ALLCLOSE_GITHUB_TOKEN", "DATABASE_URL", "REDIS_URL", "DJANGO_KEY", "CELERY_BROKER_URL")
    for name in secrets:
        monkeypatch.setenv(name, "secret")
    monkeypatch.setenv("COPY", f"Bearer {TOKEN}")
    monkeypatch.setenv("MINE", "kept")
    job = bench.job("command", "env; python -S -c 'import sys; print(\"VERSION=\" + sys.version)'", rtol=0.5, seed=7)
    [result] = bench.run(job, variables={"LIB": "$ALLCLOSE_PREFIX/lib:${MINE}$$", "ALLCLOSE_ATOL": "9"})
    seen = dict(line.split("=", 1) for line in result.log.splitlines() if "=" in line)
    assert not seen.keys() & {*secrets, "COPY", "MINE", "ALLCLOSE_ATOL"}
    assert seen["LIB"] == seen["ALLCLOSE_PREFIX"] + "/lib:kept$"
    assert (seen["ALLCLOSE_REVISION"], seen["ALLCLOSE_SEED"]) == (bench.source.revision, "7")
    assert (seen["ALLCLOSE_RTOL"], seen["VERSION"]) == ("0.5", sys.version)


def test_a_program_starts_though_a_library_has_set_a_timeout_for_all_sockets(bench, request):
    request.addfinalizer(lambda: socket.setdefaulttimeout(None))
    socket.setdefaulttimeout(5)  # as Celery leaves it, when two workers stop at once
    bulk = {f"BULK{number}": str(number) * 100_000 for number in range(9)}  # so the guard has to wait for some of it
    results = bench.run(*[bench.job("command", "true") for _ in range(5)], variables=bulk)
    assert [result.outcome for result in results] == ["pass"] * 5


def test_python_is_the_environments_interpreter_whatever_its_name(bench, tmp_path):
    wrapper = tmp_path / "my python"
    wrapper.write_text(f'#!/bin/sh\nWRAPPED=yes exec {sys.executable} "$@"\n')
    wrapper.chmod(0o755)
    assert bench.command("python -c 'import os; print(os.environ[\"WRAPPED\"])'", python=str(wrapper)).log == "yes\n"
    missing = bench.command("true", python="/no/such/python")
    assert (missing.outcome, missing.reason) == ("inconclusive", "The runner has no interpreter /no/such/python.")


@ANY_SANDBOX
def test_stray_children_die_with_the_command(bench, tmp_path, sandbox):
    sleeper = Sleeper()
    bench.queue(bench.job("command", STRAYS.format(sleeper) + until_there(tmp_path / "seen")), sandbox=sandbox)
    thread = bench.work_in_thread()
    wait_until(lambda: sleeper.count() == 2)
    (tmp_path / "seen").touch()
    thread.join()
    assert (bench.results[1].outcome, sleeper.count()) == ("pass", 0)


@ANY_SANDBOX
def test_a_hang_is_killed_with_its_children(bench, sandbox):
    line = f"trap '' TERM; for i in 1 2; do {(sleeper := Sleeper())} & done; echo waiting; wait"
    [result] = bench.run(bench.job("command", line, timeout=1), sandbox=sandbox)
    assert (result.outcome, result.exit_status, result.log, sleeper.count()) == ("timeout", None, "waiting\n", 0)


@ANY_SANDBOX
@pytest.mark.slow
def test_children_die_when_the_runner_is_killed(bench, sandbox):
    bench.queue(bench.job("command", STRAYS.format(sleeper := Sleeper()) + "wait"), sandbox=sandbox)
    code = "import pathlib, sys; from workers.client.runner import Runner\n"
    code += "Runner(sys.argv[1], sys.argv[2], pathlib.Path(sys.argv[3]), 'doomed').work(1)"
    with subprocess.Popen([sys.executable, "-c", code, bench.url, TOKEN, bench.home]) as runner:
        wait_until(lambda: sleeper.count() == 2)
        runner.kill()
    wait_until(lambda: not sleeper.count())


def test_a_flood_is_capped_but_its_failures_and_the_expected_pattern_are_seen(bench):
    line = "echo first; seq 300000; echo 'FAILED: conv'; echo done 17; seq 300000; printf 'last \\377\\0'"
    jobs = [bench.job("command", line, expect=pattern) for pattern in (r"^done \d+$", "absent")]
    found, absent = bench.run(*jobs)
    assert (found.expect_found, absent.expect_found) == (True, False)
    assert found.log.startswith("first\n") and found.log.endswith("last \ufffd\ufffd")
    assert "\nFAILED: conv\n" in found.log and "done 17" not in found.log
    assert len(found.log) < 270_000


def test_one_runs_writes_in_the_checkout_are_gone_for_the_next(bench):
    look = "ls; cat data.txt library.py"
    damage = "mkdir new; touch new/file; echo changed > data.txt; rm library.py; mkdir library.py"
    before, damaged, after = bench.run(*[bench.job("command", line) for line in (look, damage, look)])
    assert damaged.outcome == after.outcome == "pass"
    assert after.log == before.log


@pytest.mark.skipif(sys.platform != "linux", reason="memory is read from /proc")
def test_memory_and_file_sizes_are_limited(bench, monkeypatch):
    monkeypatch.setenv("ALLCLOSE_MEMORY_GB", "0.05")
    monkeypatch.setenv("ALLCLOSE_FILE_GB", "0.001")
    bench.runner = bench.new_runner()
    hungry = bench.command("python -S -c 'import time; data = b\"x\" * 10**8; time.sleep(50)'")
    assert hungry.outcome == "crash" and "memory" in hungry.reason
    assert bench.command("head -c 2000000 /dev/zero > big").reason == "Killed by SIGXFSZ."


def test_a_sandbox_that_does_not_start_is_no_evidence(bench):
    result = bench.command("exit 1", sandbox="no-such-sandbox --flag")
    assert result.outcome == "inconclusive" and "no-such-sandbox" in result.reason


def test_an_error_of_the_runners_own_costs_one_job(bench):
    broken, fine = bench.run(bench.job("command", "true", expect="("), bench.job("command", "true"))
    assert (broken.outcome, fine.outcome) == ("inconclusive", "pass")


@pytest.mark.skipif(not shutil.which("ctest"), reason="needs ctest")
def test_ctest_hides_neither_a_skip_nor_a_missing_device(bench, repository):
    tests = """
add_test(runs echo "[  PASSED  ] 1 test.")
add_test(skips echo "[  PASSED  ] 0 tests.")
add_test(gpu sh -c "echo 'hipErrorNoDevice'; exit 1")
"""
    jobs = [bench.job("command", f"ctest -R '{names}'") for names in ("skips", "runs|skips", "gpu")]
    results = bench.run(*jobs, source=repository.commit({"CTestTestfile.cmake": tests}))
    assert [result.outcome for result in results] == ["skipped", "pass", "inconclusive"]
