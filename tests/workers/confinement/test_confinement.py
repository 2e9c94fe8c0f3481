"""Made-up secrets lie in variables, in a home and in a tracker's folder. Each test runs under both methods."""

import json
import os
import shutil
import socket
import subprocess
import sys
from base64 import b64encode
from pathlib import Path
from threading import Event

import pytest

from tests.workers.support import Bench, floats, write_case
from workers.bundles import pack_case
from workers.confinement import launcher
from workers.machine.interpreters import Interpreter
from workers.protocol import Environment
from workers.shared.variables import secrets_mask

SECRET = "made-up-9f3kq7x2-secret"
# Tells what it could reach. Each kind of program runs it.
SNOOP = """
import glob, json, os, tempfile
def attempt(action, *arguments):
    try:
        return action(*arguments)
    except OSError:
        return None
def read(path):
    with open(path, errors="replace") as file:
        return file.read()
def write(folder):
    with open(os.path.join(folder, "left-behind"), "w"):
        return folder
def snoop(files, outside):
    seen = [attempt(read, path) for path in (*files, *glob.glob("/proc/*/environ"))] + list(os.environ.values())
    own = [os.environ[name] for name in ("ALLCLOSE_CHECKOUT", "ALLCLOSE_PREFIX", "HOME")] + [tempfile.gettempdir()]
    attempt(os.truncate, files[0], 0)
    print("SNOOPED", json.dumps({
        "secrets": sum("made-up" in (text or "") for text in seen),
        "written": [folder for folder in outside if attempt(write, folder)],
        "unwritable": [folder for folder in own if not attempt(write, folder)],
    }))
"""
BACKEND = """
import types
def supports_device(device): return True
def prepare(model, device):
    snoop(*{})
    return types.SimpleNamespace(run=lambda inputs: [-inputs[0]])
"""
NOTHING = {"secrets": 0, "written": [], "unwritable": []}


@pytest.fixture
def home(tmp_path, monkeypatch):
    home = tmp_path / "someone"
    for name in (".aws/credentials", "data/input.txt", "state/secret-key"):
        (home / name).parent.mkdir(parents=True)
        (home / name).write_text(SECRET)
    places = {"HOME": str(home), "ALLCLOSE_HOME": str(home / "state")}
    for name, value in (places | dict.fromkeys(("HF_TOKEN", "ANYTHING", "NVIDIA_API_KEY"), SECRET)).items():
        monkeypatch.setenv(name, value)
    return home


@pytest.fixture
def bench(home, shared_repository):
    with Bench(home / "state/runner", shared_repository.source()) as bench:
        yield bench


@pytest.fixture
def neighbour(home):
    """Another process of the same user, with the secrets in its variables."""
    with subprocess.Popen(["sleep", "600"]) as process:
        yield
        process.kill()


def snoop_everywhere(bench, repository, home, tmp_path, **environment):
    files = [str(home / ".aws/credentials"), str(home / "state/secret-key")]
    targets = (files, [str(folder) for folder in (home, home / "state", bench.home, tmp_path)])
    call = f"from snooping import snoop; snoop(*{targets!r})"
    source = repository.commit({"snooping.py": SNOOP + BACKEND.format(targets)}, f'python -c "{call}"')
    model = pack_case(write_case(tmp_path / "case", "Neg", [floats(1)], [floats(-1)])).content
    jobs = [
        bench.job("script", call),
        bench.job("command", f'python -c "{call}"', network=True),
        bench.job("onnx", model),
    ]
    results = bench.run(*jobs, source=source, backend="snooping", **environment)
    assert [result.outcome for result in results] == ["pass"] * 3, results
    return [json.loads(each.log.partition("SNOOPED")[2]) for each in (*bench.builds, *results)]


def test_no_build_and_no_kind_of_reproducer_reaches_out(method, bench, repository, home, neighbour, tmp_path):
    assert snoop_everywhere(bench, repository, home, tmp_path) == [NOTHING] * 4
    assert (home / ".aws/credentials").read_text() == SECRET


def test_with_no_sandbox_the_same_programs_reach_all_but_the_variables(bench, repository, home, neighbour, tmp_path):
    for found in snoop_everywhere(bench, repository, home, tmp_path, sandbox="none"):
        assert found["secrets"] >= 2 and len(found["written"]) == 4
    assert "made-up" not in bench.command("env", sandbox="none").log


def test_a_script_reads_its_own_reproducer_and_no_other(method, bench):
    bench.run(bench.job("script", f"# {SECRET}"))
    [other] = (bench.home / "cache/reproducers").glob("*.py")
    [result] = bench.run(bench.job("script", f"print(len(open(__file__).read())); print(open({str(other)!r}).read())"))
    assert result.outcome != "pass" and result.log[0].isdigit() and SECRET not in result.log


def test_only_a_maintainers_code_and_builds_have_the_network(method, bench, repository):
    with socket.create_server(("127.0.0.1", 0)) as server, socket.socket(type=socket.SOCK_DGRAM) as datagrams:
        datagrams.bind(("127.0.0.1", 0))
        connect = f"import socket; socket.create_connection({server.getsockname()})"
        send = f"import socket; socket.socket(type=socket.SOCK_DGRAM).sendto(b'%s', {datagrams.getsockname()})"
        jobs = [bench.job("script", send % network, network=network) for network in (False, True)]
        jobs += [bench.job("script", connect, network=network) for network in (False, True)]
        *_, offline, online = bench.run(*jobs, source=repository.commit({}, f'python -c "{connect}"'))
        assert datagrams.recv(10) == b"True"
    assert (online.outcome, offline.outcome) == ("pass", "inconclusive")
    assert offline.reason.startswith("Code from a report has no network.")


def test_a_local_socket_is_out_of_reach(method, bench, tmp_path_factory):
    path = str(tmp_path_factory.mktemp("bus") / "s")
    with socket.create_server(path, family=socket.AF_UNIX):
        [result] = bench.run(bench.job("script", f"import socket; socket.socket(socket.AF_UNIX).connect({path!r})"))
    assert result.outcome != "pass" and "connect" in result.log


def test_what_programs_commonly_need_works(method, bench):
    script = "import multiprocessing, tempfile\nwith multiprocessing.Pool(1) as pool: print(pool.map(abs, [-1]))"
    line = "git describe --always && cat /etc/passwd /proc/cpuinfo >/dev/null && echo hello >/dev/stderr && mktemp"
    line += " && ! test -k /dev"  # or only root could write to /dev/null
    assert [each.outcome for each in bench.run(bench.job("script", script), bench.job("command", line))] == ["pass"] * 2


@pytest.mark.slow
def test_a_refusal_names_the_flag_that_helps_and_the_flag_does(method, bench, home, monkeypatch):
    data, tools = home / "data", home / "bin"
    tools.mkdir()
    shutil.copy("/bin/true", tools / "my-tool")
    monkeypatch.setenv("PATH", f"{tools}:{os.environ['PATH']}")
    flags = {
        f"cat {data}/input.txt": f"--allow-path {data}/input.txt:ro",
        "cat ~/data/input.txt": f"--allow-path {data}/input.txt:ro",
        f"touch {data}/output": f"--allow-path {data}.",
        f'python -S -c \'open("{data}/made", "w")\'': f"--allow-path {data}.",
        "my-tool": f"--allow-path {tools}:ro",
        'echo "${ANYTHING?}"': "--set or --secret",
        f"cat {home}/state/secret-key": "Allclose's own folder",
    }
    for result, flag in zip(bench.run(*[bench.job("command", line) for line in flags]), flags.values(), strict=True):
        assert result.outcome == "inconclusive" and flag in result.reason, result
    given = {"allowed_paths": ["~/data", f"{tools}:ro"], "variables": {"ANYTHING": "x"}}
    results = bench.run(*[bench.job("command", line) for line in (*flags, f"touch {tools}/new")], **given)
    assert [result.outcome for result in results] == ["pass"] * 6 + ["inconclusive"] * 2


@pytest.mark.slow
def test_a_file_that_is_missing_anyway_is_the_programs_own_error(method, bench, home):
    paths = (
        "model.onnx",
        "/no/such/model.onnx",
        "/tmp/no-such-model.onnx",
        "/usr/lib/no-such",
        f"{home}/no-such",
        "~/no",
    )
    assert {result.outcome for result in bench.run(*[bench.job("command", f"cat {path}") for path in paths])} == {
        "error"
    }


@pytest.mark.slow
def test_a_denial_that_a_program_shrugs_off_voids_no_failure(method, bench, home):
    denied = f"cat {home}/data/input.txt"
    wanted = {
        f"{denied}; kill -SEGV $$": "crash",
        f"{denied}; echo '[  FAILED  ] Conv.Half'; exit 1": "error",
        f"{denied}; python -S -c 'assert 1 == 2'": "error",
        f"{denied}; python -S -c '1 / 0'": "error",
        f"echo 'cannot open {home}/data/tuning.db, using defaults'; exit 1": "error",
        "echo 'telemetry: Connection refused'; python -S -c 'assert 1 == 2'": "error",
    }
    assert [each.outcome for each in bench.run(*[bench.job("command", line) for line in wanted])] == [*wanted.values()]


def test_a_forks_own_temporary_folder_is_no_refusal(bench, monkeypatch):
    monkeypatch.setattr("workers.execution.lessons.Lesson.worth_preloading", lambda lesson: lesson.imports)
    jobs = [bench.job("script", f"import tempfile, pluggy\nopen(tempfile.gettempdir() + '/{name}')") for name in "ab"]
    assert [result.outcome for result in bench.run(*jobs)] == ["error"] * 2


def test_a_build_gets_the_settings_that_it_names_and_is_shared_only_if_they_agree(bench, repository):
    source = repository.commit({"build.sh": "set -u; echo $PLACE"}, 'echo $PLACE > "$ALLCLOSE_PREFIX/place"')
    for name in ("PREFIX", "CHECKOUT"):
        line = 'test "$(cat "$ALLCLOSE_PREFIX/place")" = "$PLACE"'
        assert bench.command(line, source=source, variables={"PLACE": f"$ALLCLOSE_{name}"}).outcome == "pass"
    unnamed = bench.command("true", source=repository.source("sh build.sh"), variables={"PLACE": "here"})
    assert unnamed.reason.endswith("add --build-set 'PLACE=$PLACE'.")


def test_the_plain_parts_of_a_secret_address_stay_in_a_log(bench):
    secrets = {"PIP_INDEX_URL": "https://name:7c1d04b9e2@index.invalid/resnet50-fp16/simple"}
    job = bench.job("command", 'echo "resnet50-fp16: OK$PIP_INDEX_URL"', expect="resnet50-fp16: OK$")
    assert bench.run(job, secrets=secrets)[0].expect_found


def test_allowing_the_whole_home_leaves_the_trackers_folder_hidden(method, bench, home):
    result = bench.command(f"cat ~/data/input.txt; cat {home}/state/secret-key", allowed_paths=["~"])
    assert result.log.count(SECRET) == 1


@pytest.mark.slow
def test_what_a_build_leaves_behind_does_not_lead_the_runner_outside(method, bench, repository, home):
    build = f"""ln -s {home}/.aws "$ALLCLOSE_PREFIX/lib"; cd "$ALLCLOSE_BUILD_TREE"
    git config core.fsmonitor 'touch {home}/left-behind {home}/state/left-behind; false'"""
    for value in "ab":
        source = repository.commit({"value": value}, build)
        variables = {"PYTHONPATH": "$ALLCLOSE_PREFIX/lib"}
        result = bench.command('cat value "$PYTHONPATH/credentials"', source=source, variables=variables)
        assert result.log.startswith(value) and SECRET not in result.log
    assert not list(home.rglob("left-behind"))


@pytest.mark.slow
def test_a_home_lasts_for_one_build_and_a_compilers_cache_for_all(method, bench, repository):
    count = "echo >> ~/cache; wc -l < ~/cache"
    old, new = (repository.commit({"value": value}, count) for value in "ab")
    runs = [(old, True), (old, True), (old, False), (new, True)]
    logs = [bench.run(bench.job("command", count, network=own), source=source)[0].log for source, own in runs]
    assert (logs, [each.log for each in bench.builds if not each.cached]) == (
        ["1\n", "2\n", "1\n", "1\n"],
        ["1\n", "2\n"],
    )


@pytest.mark.slow
def test_a_kernel_that_cannot_confine_runs_nothing_until_it_is_told_to(bench, repository, home, tmp_path):
    """The kernel is made to refuse both methods, as an old one or a strict container does."""
    code = """import errno, pathlib, sys, pyseccomp
calls = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
for name in ("unshare", "landlock_create_ruleset"):
    calls.add_rule(pyseccomp.ERRNO(errno.ENOSYS), name)
calls.load()
from workers.client.runner import Runner
Runner(sys.argv[1], "a-runner-token-for-tests", pathlib.Path(sys.argv[2]), "old").work(1)"""
    source = repository.commit({}, f"echo built >> {tmp_path}/trace")
    for name, sandbox in {"default": "", "none": "none", "line": "env"}.items():
        bench.queue(bench.job("command", f"echo {name} >> {tmp_path}/trace"), source=source, sandbox=sandbox)
    subprocess.run([sys.executable, "-c", code, bench.url, bench.home], check=True)
    refused, *others = bench.results.values()
    assert refused.outcome == "inconclusive" and "`--sandbox none`" in refused.reason
    assert [result.outcome for result in others] == ["pass", "pass"]
    assert (tmp_path / "trace").read_text().split() == ["built", "none", "line"]


def test_secrets_are_given_but_never_sent_back(bench, repository, monkeypatch):
    value = 'pa$$word "with" a/space-7c1d04b9'
    monkeypatch.setenv("PIP_INDEX_URL", f"https://name:{SECRET}@index.invalid/simple")
    script = f"""import base64, json, os, urllib.parse
token = os.environ["TOKEN"]
assert token == {value!r} and "PIP_INDEX_URL" not in os.environ
print(token, json.dumps(token), urllib.parse.quote(token, safe=""), token[:20], os.environ["HEADER"])
print(base64.b64encode(b"me:" + token.encode()), os.environ["FORWARDED"])
raise ValueError("x" * 470 + token)"""
    source = repository.commit({}, 'echo "$TOKEN" $PIP_INDEX_URL; env')
    variables = {"HEADER": "Bearer $TOKEN", "FORWARDED": "$HF_TOKEN"}
    jobs = [bench.job("script", script, network=True, expect="7c1d")]
    [result] = bench.run(
        *jobs, source=source, secrets={"TOKEN": value, "UNNAMED": "for-runs-only"}, variables=variables
    )
    assert result.error_type == "ValueError" and result.log.startswith('$TOKEN "$TOKEN" $TOKEN $TOKEN Bearer $TOKEN\n')
    assert result.expect_found is False
    assert bench.builds[0].log.startswith("$TOKEN https://name:$") and "UNNAMED" not in bench.builds[0].log
    kept = [each.model_dump_json() for each in bench.progress] + [log.read_text() for log in bench.home.rglob("*.log")]
    for trace in ("7c1d04b9", "pa$$word", SECRET, b64encode(b"me:" + value.encode()).decode()[8:20]):
        assert trace not in "".join(kept)


def test_telemetry_is_off(bench):
    assert bench.command('echo "$ORT_DISABLE_TELEMETRY $DO_NOT_TRACK"; cat ~/intel/openvino_telemetry').log == "1 1\n0"


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("cmake"), reason="needs cmake")
def test_an_incremental_cmake_build_needs_no_flag(method, bench, repository):
    build = (
        'cd "$ALLCLOSE_BUILD_TREE" && cmake -B b && cmake --build b && cmake --install b --prefix "$ALLCLOSE_PREFIX"'
    )
    project = "cmake_minimum_required(VERSION 3.15)\nproject(k C)\nadd_executable(k a.c b.c)\ninstall(TARGETS k)"
    repository.commit({"CMakeLists.txt": project, "a.c": "int f(void); int main(void) { return f(); }"})
    for status in (1, 0):
        source = repository.commit({"b.c": f"int f(void) {{ return {status}; }}"}, build)
        assert bench.command('"$ALLCLOSE_PREFIX/bin/k"', source=source).exit_status == status
    assert "b.c.o" in bench.builds[1].log and "a.c.o" not in bench.builds[1].log


def test_allcloses_own_clone_is_hidden_but_for_the_workers(method, bench):
    root = Path(__file__).parents[3]
    assert bench.command(f"cat {root}/workers/__init__.py").outcome == "pass"
    assert bench.command(f"cat {root}/manage.py").outcome != "pass"


def test_a_program_is_found_by_name_though_the_runners_own_python_is_hidden(method, tmp_path):
    """So it is when it comes from pyenv or uv, and the environment names another."""
    environment = Environment(name="other", backend="onnxruntime")
    other = Interpreter(Path("/bin/sh"), "3.8.0")
    starter = launcher.Launcher(environment, other, tmp_path / "runner", secrets_mask(environment), Event())
    finished = starter.run(["echo", "found"], tmp_path, {"PATH": os.defpath}, launcher.Access([], [tmp_path]), 60)
    assert (finished.status, finished.output) == (0, "found\n")
