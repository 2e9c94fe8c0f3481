"""A project's first days, through the real commands and pages, so as to leave rows in nearly every table."""

import numpy as np
import onnx
from django.conf import settings
from django.test import Client
from typer.testing import CliRunner

from tests.integrations.fake import TOKEN, FakeGitHub
from tests.integrations.support import log
from tests.investigations.experiments.models import BACKEND_FILES, argmax_case
from tests.investigations.sweeps.support import RELEASE, write_suite
from tests.issues.uploads.support import pytest_log
from tests.repository import BAD, CHECK, GOOD, Repository, mismatch
from tracker.cli import app
from tracker.issues import people
from tracker.jobs import claims
from tracker.models import Issue, Job, Token
from tracker.review.issue import review_issue
from workers import protocol


def allclose(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout.strip()


def live_through(work, location):
    """Gives a maintainer's API token."""
    github, repository = FakeGitHub(), Repository(work / "kernels")
    settings.GITHUB_API, settings.GITHUB_TOKEN = github.url, TOKEN
    repository.commit(BAD, BACKEND_FILES)
    upstream = ["--github", "acme/kernels", "--mode", "close"]
    allclose(
        "project", "add", "kernels", "--git", location, "--backend", "planted", "--onnx-version", RELEASE, *upstream
    )
    allclose("project", "set", "kernels", "--flake-seconds", 0)
    for secret in ("made-up-before", "made-up-after"):
        allclose("env", "set", "kernels", "local", "--secret", f"TOKEN={secret}", "--allow-path", "/fixture/data:ro")
    _report(work, github.add(body=log()))
    allclose("verify", "kernels")
    _fix(repository)
    _find_more(work, repository.git("rev-parse", "HEAD"))
    _check_and_compare(work, github, repository)
    _import_backlog(github)
    github.stop()
    settings.GITHUB_API = settings.GITHUB_TOKEN = ""
    _track_a_whole_model(work, location)
    _triage()
    _leave_work_in_flight()
    allclose("env", "add", "kernels", "gfx90a", "--build-set", "GPU_TARGETS=gfx90a")
    return allclose("token", "add", "ci", "--person", "ada")


def _report(work, upstream):
    allclose("import", "kernels", upstream.url)
    [case] = Issue.objects.get().cases.all()
    allclose("case", "add", "kernels", "--issue", 1, "--name", case.name, "--command", CHECK)
    allclose("case", "require", "kernels", 1, case.name, "local")
    allclose("case", "add", "kernels", "--issue", 2, "--onnx", argmax_case(work / "argmax", [[2, 2], [3, 10]]))
    allclose("case", "add", "kernels", "--issue", 3, "--name", "überlauf 🧮", "--command", mismatch(max_diff="nan"))
    allclose("case", "add", "kernels", "--issue", 3, "--name", "overflow", "--command", mismatch(max_diff="inf"))


def _fix(repository):
    repository.git("checkout", "-q", "-b", "fix")
    repository.commit(GOOD)
    allclose("try", "kernels", "--issue", 1, "--ref", "fix")
    repository.git("checkout", "-q", "main")
    repository.git("merge", "-q", "fix")
    allclose("verify", "kernels")
    assert Issue.objects.get(number=1).outgoing.get().state == "sent"


def _check_and_compare(work, github, repository):
    repository.git("tag", "v1.0")
    allclose("project", "set", "kernels", "--check-pull-requests")
    repository.git("checkout", "-q", "-b", "back")
    head = repository.commit(BAD)
    repository.git("update-ref", "refs/pull/80/head", head)
    repository.git("checkout", "-q", "main")
    repository.commit()
    github.add(80, head=head)
    allclose("upload", "kernels", work / "ci.log", "--revision", head, "--pull", 80)
    allclose("verify", "kernels")
    assert github.states_of(head)[-1] == "failure"
    allclose("changes", "kernels", "v1.0~1", "v1.0")


def _find_more(work, head):
    (work / "ci.log").write_text(pytest_log(failed=["tests/test_pool.py::test_max_pool", "tests/test_a.py::overflow"]))
    allclose("upload", "kernels", work / "ci.log", "--revision", head)
    write_suite()
    allclose("sweep", "kernels", "--match", "test_abs|test_neg_half_a")


def _track_a_whole_model(work, location):
    """Its weights are external data, and large enough for the store."""
    for name, last in (("original", "Tanh"), ("converted", "Erf")):
        graph = f"(float[N, 520] x) => (float[N, 4096] y) {{ t = MatMul(x, w) y = {last}(t) }}"
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {name} {graph}')
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(520, 4096, dtype="f4"), "w"))
        onnx.save(model, work / f"{name}.onnx", save_as_external_data=True, location=f"{name}.data")
    allclose("project", "add", "models", "--git", location, "--option", "graph_optimization_level=basic")
    compared = ["--onnx", work / "converted.onnx", "--against", work / "original.onnx", "--shape", "x=1x520"]
    allclose("case", "add", "models", "--issue", 1, *compared, "--min-cosine", 0.9999)
    allclose("runtime", "add", "models", "evaluator", "--git", location, "--backend", "reference")
    allclose("verify", "models")


def _import_backlog(github):
    script = "import numpy as np\nassert np.fromfile('x.npy', np.uint8).sum() == 1\n"
    github.add(78, github.attach("repro.py", script.encode()) + github.attach("x.npy", b"\0\xff"), labels=["accuracy"])
    allclose("backlog", "import", "kernels", "acme/kernels", "--label", "accuracy")


def _triage():
    allclose("person", "add", "ada", "--role", "maintainer")
    allclose("token", "add", "gpu", "--runner")
    browser = Client(headers={"Host": "localhost"}, REMOTE_ADDR="192.0.2.1")
    browser.post("/sign-in/password/", {"username": "nobody", "password": "wrong"})
    browser.post(people.sign_in_path(people.find_person("ada")) + "use/")
    issue = Issue.objects.get(number=2)
    for path, fields in {
        "/issues/change/": {"issue": issue.pk, "change": "label", "value": "argmax"},
        f"{issue.get_absolute_url()}note/": {"text": "Only with `select_last_index`."},
        "/views/": {"name": "Mine", "query": "state=open"},
    }.items():
        assert browser.post(path, fields, headers={"HX-Request": "true"}).status_code == 200, path


def _leave_work_in_flight():
    allclose("issue", "recheck", "kernels", 2)
    for pk in Issue.objects.values_list("pk", flat=True):
        review_issue(pk)
    assert claims.claim(
        protocol.Claim(runner="gpu", installs_packages=True, environment=Job.objects.first().environment_id),
        Token(),
    )
