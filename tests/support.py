"""A project that tracks a real git repository."""

from pathlib import Path

from tests.repository import BAD, CHECK, GOOD, Repository, mismatch
from tracker.actions import reproducers
from tracker.actions.cases import CaseOptions, add_cases
from tracker.actions.projects import add_project
from tracker.models import Environment, Project, Run
from tracker.revisions.sync import find_revision
from tracker.service.verifying import verify, verify_revisions

__all__ = ["BAD", "CHECK", "GOOD", "SHARED", "Repository", "Tracked", "mismatch", "reasons"]

SHARED = Path(__file__).parents[2] / "shared"


class Tracked:
    """A project on a repository, driven through the same code as the command line."""

    def __init__(self, repository, name="kernels", environment=None, **settings):
        settings.setdefault("flake_seconds", 0)  # or each close would take 299 runs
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
