"""A real git repository, and a project that tracks it."""

import os
import subprocess
from pathlib import Path

from tracker.actions import reproducers
from tracker.actions.cases import CaseOptions, add_cases
from tracker.actions.projects import add_project
from tracker.models import Environment, Project, Run
from tracker.revisions.sync import find_revision
from tracker.service.verifying import verify, verify_revisions

SHARED = Path(__file__).parents[2] / "shared"

# Shell scripts stand in for the code under test, as they start in a millisecond.
GOOD = "echo all is well"
CHECK = "sh tests/check.sh"


def mismatch(wrong=3, max_diff=0.5):
    return (
        "echo 'AssertionError: '; echo 'Not equal to tolerance rtol=1e-05, atol=0'; "
        f"echo 'Mismatched elements: {wrong} / 4 ({wrong * 25}%)'; echo 'Max absolute difference: {max_diff}'; exit 1"
    )


BAD = mismatch()


class Repository:
    def __init__(self, path):
        self.path = path
        path.mkdir()
        self.git("init", "-q", "-b", "main")
        self._commits = 0

    def git(self, *arguments, date=None):
        who = {f"GIT_{role}_{key}": "tests" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}
        when = {"GIT_COMMITTER_DATE": date, "GIT_AUTHOR_DATE": date} if date else {}
        variables = {**os.environ, **who, **when, "GIT_CONFIG_GLOBAL": os.devnull}
        return subprocess.check_output(["git", *arguments], cwd=self.path, env=variables, text=True).strip()

    def commit(self, kernel=None, files=None, date=None):
        """Commit a new kernel, which CHECK runs, or other files. With neither, some unrelated source changes."""
        self._commits += 1
        files = dict(files or {})
        if self._commits == 1:
            files.setdefault("tests/check.sh", ". ./src/kernel.sh")
        if kernel is not None:
            files["src/kernel.sh"] = kernel
        for name, text in (files or {f"src/other{self._commits}.c": ""}).items():
            file = self.path / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.unlink() if text is None else file.write_text(text + "\n")
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", f"Change {self._commits}", date=date)
        return self.git("rev-parse", "HEAD")


class Tracked:
    """A project on a repository, driven through the same code as the command line."""

    def __init__(self, repository, name="kernels", environment=None, **settings):
        self.repository = repository
        self.project = Project(name=name, kind=Project.Kind.GIT, location=str(repository.path), **settings)
        add_project(self.project, environment or Environment())

    def add(self, command=CHECK, *, script=None, name="dense", issue=1, known_bad=None, **options):
        draft = reproducers.from_script(script.encode()) if script else reproducers.from_command(command)
        revision = known_bad and find_revision(self.project, known_bad)
        stored, _ = add_cases(self.project, issue, {name: draft}, CaseOptions(known_bad=revision, **options), "tests")
        return stored.cases.get(name=name)

    def verify(self, *revisions, **options):
        """Run and decide, or run just these revisions. Gives the first issue as it then stands."""
        self.project.refresh_from_db()
        if revisions:
            found = [find_revision(self.project, name) for name in revisions]
            verify_revisions(self.project, found, lambda: None, **options)
        else:
            verify(self.project, lambda: None)
        return self.project.issues.order_by("number").first()

    def issue(self, number=1):
        return self.project.issues.get(number=number)

    def runs(self, **filters):
        return Run.objects.filter(case__issue__project=self.project, **filters).order_by("pk")


def reasons(issue):
    return [blocker.reason for blocker in issue.blockers.all()]
