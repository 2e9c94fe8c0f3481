import subprocess
import sys
from xml.etree import ElementTree

from django.utils import timezone

from workers.protocol import Result

WITHOUT_DJANGO = "import sys; sys.modules['django'] = None; from tracker.cli import main; main()"


def branch(repository, name, kernel=None, files=None, start="main"):
    repository.git("checkout", "-q", "-B", name, start)
    commit = repository.commit(kernel, files)
    repository.git("checkout", "-q", "main")
    return commit


def from_a_fork(repository, number, kernel):
    """A commit that only the pull request's ref holds."""
    commit = branch(repository, "fork", kernel)
    repository.git("update-ref", f"refs/pull/{number}/head", commit)
    repository.git("branch", "-q", "-D", "fork")
    return commit


def plant(trial, case, change, before, after, **more):
    """A case of a trial that has begun. Each side is its result's fields."""
    where = {"environment": trial.project.environments.first()}
    tried = trial.tried.create(case=case, change=change, **where, **more)
    for side, fields in (("head", before), ("merge", after)):
        result = Result(job=1, **fields).model_dump(mode="json")
        ran = {"outcome": fields["outcome"], "result": result, "finished_at": timezone.now()}
        tried.runs.create(side=side, revision=trial.base, reproducer=case.reproducer, **where, **ran)


def start_in_ci(arguments, variables, **options):
    command = [sys.executable, "-c", WITHOUT_DJANGO, "check", *map(str, arguments)]
    return subprocess.Popen(command, env=variables, text=True, stdout=-1, stderr=-1, **options)


def ended(process):
    """Its exit status, output and errors."""
    with process:
        output, errors = process.stdout.read(), process.stderr.read()
    return process.returncode, output, errors


def junit_results(path):
    """Each test's name, with the tag that says how it ended."""
    suite = ElementTree.parse(path).find("testsuite")
    results = [
        (test.get("name"), next((each.tag for each in test if each.tag != "system-out"), "passed")) for test in suite
    ]
    counted = {"tests": len(results)} | {
        name: sum(tag == each for _, each in results)
        for name, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped"))
    }
    assert {name: int(suite.get(name)) for name in counted} == counted
    return dict(results)
