"""What a run's page offers is pasted into a real shell, in an empty folder, and must print that run's figures."""

import hashlib
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from django.db import connection

from tests.support import BAD, GOOD
from tests.web.browser.support import serious_findings
from tests.workers.support import floats, write_case, zipped
from tracker.issues import people, reproducers
from tracker.issues.cases import CaseOptions, add_cases, change_tolerance
from tracker.jobs.queue import new_job
from tracker.models import AdhocRun, Environment, Job, Person, Project, Revision, Run
from tracker.policy.types import Purpose
from tracker.server.foreground import run_until_done, verify_revisions
from workers.shared.scripts import Header, with_header

pytestmark = pytest.mark.slow

SECRET = "made-up-secret-value"
KERNEL = "import os\ndef scale(x): return x * (1 + float(os.environ.get('ERROR', {})))"
# Its inputs are random, and its own tolerance lets it pass.
COMPARISON = "x = np.random.rand(500); np.testing.assert_allclose(kernels.scale(x), x, rtol=1)"
SCRIPT = f"import numpy as np, kernels\n{COMPARISON}\n"
WITH_A_PACKAGE = f'# /// script\n# dependencies = ["tool<2"]\n# ///\nimport tool\nassert tool.VERSION == 1\n{SCRIPT}'
TEST = f"import numpy as np, kernels\ndef test_scale(): {COMPARISON}"
PINNED = {"rtol": 1e-5, "atol": 1e-3}


@pytest.fixture
def paste(page, visit, tmp_path):
    """Gives what each of the page's snippets prints. The shell has no Python of ours on its path."""
    database = connection.settings_dict
    if connection.vendor == "sqlite":
        own = {"DATABASE_URL": f"sqlite:///{database['NAME']}", "PATH": os.defpath}
    else:
        url = f"postgresql://{database['USER']}@{database['HOST']}:{database['PORT']}/{database['NAME']}"
        own = {"DATABASE_URL": url, "PATH": f"{os.defpath}:{Path(sys.executable).parent}"}
    folders = (tmp_path / f"empty {number}" for number in range(10))

    def paste(run, **more):
        visit(f"/runs/{run.pk}/")
        snippets = page.locator("section", has_text="Repeat this run").locator("pre").all_text_contents()
        assert snippets and SECRET not in page.content()
        passed_on = {name: os.environ[name] for name in ("PYTHONPATH", "UV_CONFIG_FILE") if name in os.environ}
        printed = []
        for snippet in snippets:
            (folder := next(folders)).mkdir()
            variables = {"HOME": str(tmp_path), **own, **passed_on, **more}
            shell = [shutil.which("bash"), "--norc", "-i"]  # as a person has it, with history expansion
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "start_new_session": True}
            done = subprocess.run(shell, input=f"{snippet}\n", cwd=folder, env=variables, text=True, **pipes)
            print(done.stdout, done.stderr)  # for a failure's report
            printed.append(done.stdout)
        return printed

    return paste


def has_figures(text, run):
    assert run.outcome == "mismatch" and 0 < run.mismatched < run.total
    return f"{run.mismatched:,} of {run.total:,} mismatched" in text and f"max abs diff {run.max_abs_diff:.3g}" in text


def add(project, draft, **options):
    return add_cases(project, 1, {"dense": draft}, CaseOptions(**options), "tests")[1][0]


@pytest.mark.parametrize("kind", ["script", "pytest"])
def test_a_script_or_a_test_of_a_commit(page, paste, track, repository, kind):
    bad = repository.commit(files={"source/kernels.py": KERNEL.format(0), "tests/test_scale.py": TEST})
    repository.commit(files={"source/kernels.py": "def scale(x): return x"})
    variables = {"PYTHONPATH": "$ALLCLOSE_PREFIX", "ERROR": "0.004"}
    environment = Environment(variables=variables, secrets={"TOKEN": SECRET}, allowed_paths=[str(repository.path)])
    tracked = track(environment, build_command='cp source/kernels.py "$ALLCLOSE_PREFIX"')
    script = SCRIPT.replace("\n", "\r\n") + f"if True:\r\n\tkey = '{SECRET}'" if kind == "script" else None
    case = tracked.add("python -m pytest -q tests", script=script, **PINNED)
    tracked.verify(bad)
    run = tracked.runs().get()
    change_tolerance(case, 1, 1, "The case has moved on", "tests")
    assert [has_figures(text, run) for text in paste(run)] == [True, True]
    assert (Run.objects.count(), AdhocRun.objects.count(), serious_findings(page)) == (1, 0, [])


def test_a_script_with_an_attached_file(paste, track, repository):
    bad, digest = repository.commit(files={"kernels.py": KERNEL.format(0.004)}), hashlib.sha256(b"500").hexdigest()
    code = SCRIPT.replace("500", 'int(open("data/it\'s.txt").read())')
    script = reproducers.from_script(with_header(code, Header(files={"data/it's.txt": digest})).encode())
    tracked = track()
    add(tracked.project, replace(script, files={digest: b"500"}), **PINNED)
    tracked.verify(bad)
    run, token = tracked.runs().get(), people.add_api_token(Person.objects.get(), "shell")[1]
    assert [has_figures(text, run) for text in paste(run, ALLCLOSE_TOKEN=token)] == [True, True]


@pytest.mark.parametrize("size", [4, 30_000])
def test_a_model(paste, track, repository, tmp_path, size):
    bad, x = repository.commit(GOOD), np.arange(size, dtype=np.float32)
    tracked = track()
    add(tracked.project, reproducers.from_onnx(write_case(tmp_path / "abs", "Abs", [x], [x + (x == 2) * floats(0.75)])))
    tracked.verify(bad)
    run = tracked.runs().get()
    token = {"ALLCLOSE_TOKEN": people.add_api_token(Person.objects.get(), "shell")[1]} if size > 4 else {}
    assert [has_figures(text, run) for text in paste(run, **token)] == [True, True]


def test_a_command_that_prints_its_own_figures_with_text_that_is_hard_to_quote(paste, track, repository, tmp_path):
    bad = repository.commit(f'echo "seed $ALLCLOSE_SEED, $NOTE, $(cat "$ALLCLOSE_PREFIX/built")"; {BAD}')
    repository.commit(GOOD)
    note = f'a "$$5" `note`\t!! it\'s $(touch {tmp_path}/ran) ${{X:-y}} on $ALLCLOSE_REVISION'
    build = 'echo "yes!$LEVEL$(printenv OWN)$(env | grep ^NOTE)" > "$ALLCLOSE_PREFIX/built"'
    environment = Environment(variables={"NOTE": note, "LEVEL": "3", "MORE": "4"}, build_variables={"OWN": "'$MORE"})
    tracked = track(environment, build_command=build)
    tracked.add("echo 'it ran!!' <<END\nEND\nsh tests/check.sh")
    tracked.verify(bad)
    run = tracked.runs().get()
    assert f'seed {run.seed}, a "$5" `note`' in run.log and f"on {bad}, yes!3'4\n" in run.log and "3 / 4" in run.log
    with_allclose, by_hand = paste(run)
    assert run.log in by_hand and run.log.replace("\t", " ") in with_allclose
    assert has_figures(with_allclose, run) and not (tmp_path / "ran").exists()


def test_the_tests_of_one_commit_on_the_code_of_another(paste, track, repository):
    old = repository.commit(
        files={"kernels.py": KERNEL.format(0.004), "tests/test_scale.py": TEST.replace("1)", "0, atol=1e-3)")}
    )
    looser = {"tests/test_scale.py": None, "tests/test_it's new.py": TEST}
    new = repository.commit(files={"kernels.py": KERNEL.format(0.003), **looser})
    tracked = track()
    tracked.add("python -m pytest -q tests")
    revisions = Revision.objects.filter(name=new)
    tracked.verify(new)
    case = tracked.runs().get().case
    job = new_job(case, tracked.project.environments.get().pk, revisions.get().pk, Purpose.REQUESTED)
    job.tests_from = Revision.objects.get(name=old)
    job.save()
    run_until_done(tracked.project, Job.objects.filter(pk=job.pk), Purpose.REQUESTED, lambda: None)
    own, crossed = tracked.runs()
    assert (own.outcome, crossed.crossed) == ("pass", True)
    assert [has_figures(text, crossed) for text in paste(crossed)] == [True, True]


@pytest.fixture
def releases(tmp_path, monkeypatch):
    """Wheels in the only place where uv may look. Their numpy and onnx are this interpreter's."""
    (wheels := tmp_path / "wheels").mkdir()
    (tmp_path / "uv.toml").write_text(f'no-index = true\noffline = true\nfind-links = ["{wheels}"]\n')
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))

    def publish(name, version, files):
        info = f"{name}-{version}.dist-info"
        files[f"{info}/METADATA"] = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        files[f"{info}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        files[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in [*files, f"{info}/RECORD"])
        (wheels / f"{name}-{version}-py3-none-any.whl").write_bytes(zipped(files))

    backend = "\nclass Model:\n    def run(self, inputs): return [scale(*getattr(inputs, 'values', lambda: inputs)())]"
    backend += "\ndef prepare(*_, **__): return Model()\ndef supports_device(_): return True"
    libraries = str(Path(np.__file__).parents[1])
    for name in ("numpy", "onnx"):
        publish(name, __import__(name).__version__, {f"{name}.pth": libraries})
    for version, error in (("1.0", 0.004), ("2.0", 0)):
        publish("kernels", version, {"kernels/__init__.py": KERNEL.format(error) + backend})
    for version in ("1.0", "2.0"):
        publish("tool", version, {"tool/__init__.py": f"VERSION = {version}"})
    return [f"{libraries}:ro"]


@pytest.mark.parametrize("kind", ["script", "command", "onnx"])
def test_a_release(releases, paste, tmp_path, kind):
    project = Project.objects.create(name="kernels", kind="pypi", location="kernels")
    project.environments.create(name="local", backend="kernels", allowed_paths=releases)
    revision, x = project.revisions.create(name="1.0", position=0), floats(0.01, 0.1, 1, 10)
    drafts = {
        "script": reproducers.from_script(WITH_A_PACKAGE.encode()),
        "command": reproducers.from_command(f"python -c '{SCRIPT}'"),
        "onnx": reproducers.from_onnx(write_case(tmp_path / "abs", "Abs", [x], [x])),
    }
    add(project, drafts[kind], **PINNED)
    run = verify_revisions(project, [revision], lambda: None).get()
    assert [has_figures(text, run) for text in paste(run)] == [True, True]


def test_a_commit_with_added_packages(releases, paste, track, repository, tmp_path):
    bad = repository.commit(files={"kernels.py": KERNEL.format(0.004)})
    tracked = track()
    tracked.add(script=WITH_A_PACKAGE, **PINNED)
    tracked.verify(bad)
    run = tracked.runs().get()
    assert [has_figures(text, run) for text in paste(run)] == [True, True]
