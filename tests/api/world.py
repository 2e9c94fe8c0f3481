"""One of each record, and a client for each role."""

import json
import math
from functools import cached_property

from django.test import Client
from django.utils import timezone

from tests.investigations.experiments.models import plant_experiment
from tests.investigations.runtimes.support import model_case, plant_runtime
from tests.investigations.sweeps.support import plant_draft
from tests.issues.uploads.support import UNKNOWN, upload
from tests.support import BAD, GOOD, Tracked
from tracker.issues import actions, people, triage
from tracker.models import Build, Person, Run
from tracker.review.issue import review_issue

ROLES = ["viewer", "triager", "maintainer"]
REPORT = (
    "FAILED tests/test_conv.py::test_conv - AssertionError: \n"
    "Not equal to tolerance rtol=1e-05, atol=0\nMismatched elements: 3 / 4 (75%)\nMax absolute difference: inf\n"
)


class Caller:
    def __init__(self, secret=None):
        self.client = Client(headers={"Authorization": f"Bearer {secret}"} if secret else {}, enforce_csrf_checks=True)

    def send(self, method, path, body=None):
        url = path if path.startswith("http") else f"/api/v1/{path}"
        if isinstance(body, dict) and "file" in body:
            body["file"].seek(0)
            return self.client.post(url, body)
        content = body if isinstance(body, bytes) else "" if body is None else json.dumps(body)
        return self.client.generic(method, url, content, "application/json")

    def __call__(self, method, path, body=None):
        answer = self.send(method, path, body)
        assert answer.status_code < 300, answer.content
        return strict_json(answer) if answer.content else None

    def refused(self, method, path, body=None, status=400):
        answer = self.send(method, path, body)
        assert answer.status_code == status, answer.content
        return strict_json(answer)["detail"]

    def items(self, path):
        return self("GET", path)["items"]


def strict_json(answer):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(answer.content, parse_constant=refuse)


class World:
    """Issue 1 fails on both revisions. Issue 2 is closed, and issue 3 is a pull request."""

    def __init__(self, repository):
        self.old, self.new = repository.commit(BAD), repository.commit(GOOD)
        self.tracked = Tracked(repository)
        self.project = self.tracked.project
        self.case = self.tracked.add()
        self.issue = self.case.issue
        self.add_run(self.case, self.old)
        self.run = self.add_run(self.case, self.new, max_abs_diff=math.inf, max_rel_diff=math.nan)
        review_issue(self.issue.pk, schedule=False)
        self.report = self.issue.reports.create(text=REPORT, digest="0")
        self.build = Build.objects.create(
            revision=self.run.revision, environment=self.run.environment, succeeded=True, finished_at=timezone.now()
        )
        actions.close(actions.open_issue(self.project, 2, "Old", "tests"), "obsolete", "tests")
        pull = actions.open_issue(self.project, 3, "A fix", "tests")
        pull.upstream_repository, pull.upstream_number, pull.is_pull_request = "acme/kernels", 7, True
        pull.pull_head = self.project.revisions.create(name="f" * 40)
        pull.save()
        self.bulk = triage.change_many([self.issue], triage.Change.LABEL, "gemm", "tests")
        upload(self.project, UNKNOWN, self.new)
        self.group = self.project.inbox.get()
        self.draft = plant_draft(self.project)
        self.sweep = self.run.environment.sweeps.create(revision=self.run.revision, finished_at=timezone.now())
        self.trial = self.issue.trials.create(
            project=self.issue.project, ref="fix", revision=self.project.revisions.get(name=self.old)
        )
        self.experiment = plant_experiment(self.run)
        self.bulk_import = self.project.bulk_imports.create(repository="acme/kernels", state="done")
        self.people = {role: people.add_person(role, Person.Role[role.upper()]) for role in ROLES}
        self.secrets = {role: people.add_api_token(person, "tests")[1] for role, person in self.people.items()}
        self.views = {role: person.saved_views.create(name="Mine") for role, person in self.people.items()}
        self.viewer, self.triager, self.maintainer = (Caller(self.secrets[role]) for role in ROLES)
        self.anyone = Caller()

    @cached_property
    def model(self):
        """A case of issue 4, which has failed on the runtime `followed`."""
        case = model_case(self.project, issue=4)
        plant_runtime(case, name="followed")
        return case

    def add_run(self, case, revision, **fields):
        return Run.objects.create(
            case=case,
            revision=self.project.revisions.get(name=revision),
            environment=self.project.environments.first(),
            epoch=case.epoch,
            reproducer=case.reproducer,
            **{"purpose": "head", "outcome": "mismatch", "fresh": True, "mismatched": 3, "max_abs_diff": 0.5} | fields,
        )
