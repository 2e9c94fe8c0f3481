"""The real command on real git: here, and then from the manual's workflow against a real `serve`."""

import json
import os
import re
import signal
import subprocess
import sysconfig
from pathlib import Path
from zipfile import ZipFile

import httpx
import pytest
import yaml

from tests.cli.checks.support import branch, ended, from_a_fork, junit_results, start_in_ci
from tests.repository import BAD, CHECK, GOOD
from tests.servers import free_port
from tests.team import Service

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[3]


def test_only_a_branch_that_breaks_a_case_fails_its_check(allclose, repository, tmp_path):
    (seen := tmp_path / "seen").mkdir()
    # With each set of notes, its first, third and fifth runs fail.
    flaky = f'for n in 1 2 3 4 5 6; do mkdir "{seen}/$n $(cat notes/* | cksum)" 2>/dev/null && break; done; '
    flaky += f"case $n in 1|3|5) {BAD};; esac"
    before_the_fix = repository.commit(
        BAD, {"src/pool.sh": BAD, "tests/pool.sh": ". ./src/pool.sh", "notes/first": "1"}
    )
    allclose("project", "add", "kernels", "--git", repository.path, "--build", "test ! -e broken", "--allow-path", seen)
    allclose("project", "set", "kernels", "--flake-seconds", 0)
    allclose("case", "add", "kernels", "--issue", 1, "--name", "dense", "--command", CHECK)
    allclose("case", "add", "kernels", "--issue", 2, "--name", "pool", "--command", "sh tests/pool.sh")
    repository.commit(GOOD)
    assert "#1 dense: closed as fixed" in allclose("verify", "kernels")
    allclose("case", "add", "kernels", "--issue", 3, "--name", "scatter", "--command", flaky)
    allclose("verify", "kernels", "--revision", "main", "--issue", 3, "--repeats", 6)
    junit = tmp_path / "reports" / "check.xml"

    def check(ref, *more):
        return ended(allclose.start("check", "kernels", "--ref", ref, "--junit", junit, *more))

    def changes(ref):
        status, output, _ = check(ref, "--json")
        answer = json.loads(output)
        assert (status, answer["verdict"]) == (0, "passed")
        assert "failure" not in junit_results(junit).values()
        return {case["name"]: case["change"] for case in answer["cases"]}

    branch(repository, "relapse", BAD)
    status, output, errors = check("relapse")
    assert status == 3, errors
    assert re.search(r"(?m)^broke +#1 dense +pass +mismatch: 3 of 4 elements, max diff 0.5$", output)
    assert "pool" not in output
    assert [junit_results(junit)[name] for name in ("dense", "pool")] == ["failure", "skipped"]

    branch(repository, "fix", files={"src/pool.sh": GOOD})
    status, output, _ = check("fix")
    assert (status, "It would fix #2: pool" in output) == (0, True)

    branch(repository, "old", start=before_the_fix)
    assert changes("old")["dense"] == "same"

    branch(repository, "unlucky", files={"notes/second": "2"})
    assert changes("unlucky")["scatter"] == "flaky"
    assert len(list(seen.glob("1 *"))) == 2  # so it did fail there
    assert "known to be flaky" in junit.read_text()

    branch(repository, "clash", "echo another fix", start=before_the_fix)
    status, output, errors = check("clash", "--json")
    assert (status, json.loads(output)["verdict"]) == (1, "error")
    assert "src/kernel.sh" in errors.splitlines()[-1]
    assert junit_results(junit) == {"allclose check": "error"}

    branch(repository, "unbuilt", files={"broken": ""})
    status, output, errors = check("unbuilt")
    assert (status, output) == (1, "")
    assert "does not build" in errors.splitlines()[-1]


@pytest.fixture
def server(allclose, repository, tmp_path):
    repository.commit(GOOD)
    opting_in = ["--github", "acme/kernels", "--check-pull-requests"]  # with no credentials, GitHub is never called
    allclose("project", "add", "kernels", "--git", repository.path, *opting_in)
    allclose("case", "add", "kernels", "--issue", 1, "--name", "dense", "--command", CHECK)
    port, tokens = free_port(), {}
    for role in ("triager", "maintainer"):
        allclose("person", "add", role, "--role", role)
        tokens[role] = allclose("token", "add", role, "--person", role).strip()
    service = Service(["serve", "--port", str(port)], allclose.variables, tmp_path / "serve.log")
    service.url, service.tokens = f"http://127.0.0.1:{port}", tokens
    yield service
    service.stop()


def wheel_in(folder):
    """For pip to install with no network. It leads to this checkout, and to this Python's packages."""
    files = {
        "allclose.pth": f"{ROOT}\n{sysconfig.get_path('purelib')}\n",
        "allclose-0.dist-info/METADATA": "Metadata-Version: 2.1\nName: allclose\nVersion: 0\n",
        "allclose-0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "allclose-0.dist-info/entry_points.txt": "[console_scripts]\nallclose = tracker.cli:main\n",
        "allclose-0.dist-info/RECORD": "",
    }
    with ZipFile(path := folder / "allclose-0-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    return path


def run_workflow(folder, context):
    """Each shell step of the manual's workflow, as a runner of GitHub's would run it. Gives the last."""
    [text] = re.findall(r"(?ms)^```yaml\n(.*?)^```", (ROOT / "docs/checks.md").read_text())
    (folder / "path").touch()
    variables = {**os.environ, "PIP_NO_INDEX": "1", "ALLCLOSE_HOME": str(folder / "home")}
    variables |= {"RUNNER_TEMP": str(folder), "GITHUB_PATH": str(folder / "path")}
    for step in filter(lambda step: "run" in step, yaml.safe_load(text)["jobs"]["check"]["steps"]):
        assert "${{" not in step["run"]
        own = {name: re.sub(r"\$\{\{ (.*?) }}", lambda key: context[key[1]], to) for name, to in step["env"].items()}
        own["PATH"] = os.pathsep.join([*(folder / "path").read_text().split(), os.environ["PATH"]])
        options = {"cwd": folder, "env": variables | own, "capture_output": True, "text": True}
        if (done := subprocess.run(["bash", "-e", "-c", step["run"]], **options)).returncode:
            break
    return done


def test_ci_checks_through_a_server(server, repository, tmp_path):
    (job := tmp_path / "job").mkdir()
    relapse = branch(repository, "relapse", BAD)
    context = {"vars.ALLCLOSE_SOURCE": str(wheel_in(job)), "vars.ALLCLOSE_URL": server.url}
    context |= {"secrets.ALLCLOSE_TOKEN": server.tokens["triager"], "github.event.pull_request.head.sha": relapse}
    done = run_workflow(job, context)
    assert done.returncode == 3, done.stderr
    assert re.search(r"(?m)^broke +#1 dense +pass +mismatch: 3 of 4", done.stdout)
    assert junit_results(job / "allclose.xml") == {"dense": "failure"}
    assert not (job / "home").exists()

    def start(ref, *more, role="maintainer"):
        variables = {**os.environ, "ALLCLOSE_TOKEN": server.tokens[role]}
        return start_in_ci(["kernels", "--ref", ref, "--server", server.url, *more], variables)

    def api(method, route, **body):
        headers = {"Authorization": f"Bearer {server.tokens['maintainer']}"}
        return httpx.request(method, f"{server.url}/api/v1/{route}", headers=headers, json=body, trust_env=False).json()

    # A stranger's commit waits even for a maintainer's token. It is cancelled once nobody waits for it.
    fork = from_a_fork(repository, 7, "echo a stranger was here")
    jobs = [start(fork), start(fork, role="triager")]
    assert all(f"approves its commit: {server.url}/trials/2/" in each.stderr.readline() for each in jobs)
    for each, state in zip(jobs, ("waiting", "finished"), strict=True):
        each.send_signal(signal.SIGTERM)
        assert (ended(each)[0], api("GET", "checks/2")["state"]) == (130, state)

    waiting = start("refs/pull/7/head", "--json")
    assert "waits until a maintainer" in waiting.stderr.readline()
    server.kill()
    assert "Trying again" in waiting.stderr.readline()
    server.start()
    status, _, errors = ended(start("refs/pull/7/head", "--approve", fork))
    assert status == 0, errors
    status, output, _ = ended(waiting)
    assert (status, [case["change"] for case in json.loads(output)["cases"]]) == (0, ["same"])
