"""Every GET route, as the public and as each role, with markers planted straight into the database."""

import gzip
import re
from datetime import timedelta
from uuid import uuid4

import pytest
from django.test import Client
from django.urls import reverse
from django.utils import timezone

from tests.api.test_every_route import requests
from tests.api.world import ROLES, World
from tests.issues.uploads.support import mismatch, upload
from tracker import models
from tracker.issues import reproducers, triage
from tracker.issues.cases import CaseOptions, edit_case
from tracker.issues.projects import update_environment, update_project
from tracker.review.issue import review_issue
from tracker.web import urls
from workers.protocol import Result

SECRETS = "xsecretold xsecretnew&<"
SETTINGS = "xsettingold xsetting$cash /xsettingpart make K=xsettingbuild make K=xsettingoldbuild jail -p xsettingjail"
SETTINGS += " xsettingtool"
ANYWHERE = f"{SECRETS} {SETTINGS}"


def logged(what):
    return f"xlog{what} {ANYWHERE}"


def plant(world):
    case, project, environment = world.case, world.project, world.project.environments.get()
    update_project(project, build_command="make K=xsettingoldbuild")
    update_environment(environment, variables={"A": "xsettingold"}, secrets={"TOKEN": "xsecretold"})
    update_environment(environment, build_variables={"E": "xsettingtool", "F": "xsecretold"})
    update_project(project, build_command="make K=xsettingbuild")
    variables = {"B": "xsetting$$cash", "C": "$ALLCLOSE_PREFIX/xsettingpart", "D": "a copy of xsecretold"}
    more = {"sandbox": "jail -p xsettingjail", "allowed_paths": ["/xsettingpath"], "device": "xlogdevice"}
    more["options"] = {"level": "xlogoption"}
    edit_case(case, reproducers.from_command(logged("command")), CaseOptions(expect=logged("expect")), "tests")
    upload(project, f"FAILED tests/a.py::test_xsettingold[xsecretnew&<] - {mismatch()}", world.new, name="xlogfile")
    update_environment(environment, variables=variables, secrets={"TOKEN": "xsecretnew&<"}, **more)

    failure = {
        "kind": "error",
        "test": ANYWHERE,
        **{key: logged(key) for key in ("message", "excerpt", "command", "gpu")},
    }
    models.Case.objects.update(name=ANYWHERE, reported=failure)
    models.Issue.objects.update(title=f"{'x' * 82} {ANYWHERE}")  # pages cut it at 90
    case.refresh_from_db()
    of_a_run = {"outcome": "error", "reason": logged("reason"), "log": logged("run"), "test_diff": logged("diff")}
    for revision in (world.old, world.new, world.new):
        world.run = world.add_run(case, revision, **of_a_run, mismatched=None, max_abs_diff=None)
    review_issue(case.issue_id, schedule=False)
    assert case.issue.blockers.filter(text__contains="xlogreason") and case.issue.events.filter(text__contains="xlogre")
    case.issue.blockers.update(run=world.run)
    output = {"name": logged("output"), "outcome": "mismatch", "place": logged("place")}
    models.Run.objects.update(fingerprint={"host": logged("host")}, outputs=[output], runner_name="xlogrunner")
    models.Run.objects.update(diagnosis="scaled", diagnosis_text=ANYWHERE, changed_tests=[ANYWHERE])
    models.Experiment.objects.update(run=world.run, minimal=case.reproducer, findings={"obstacle": logged("obstacle")})
    models.Report.objects.update(text=logged("report"), source=logged("source"))
    models.Build.objects.update(log=logged("build"))
    models.Revision.objects.update(subject=ANYWHERE)
    models.Sweep.objects.update(problem=logged("problem"))
    models.InboxTest.objects.update(name=ANYWHERE, failure=failure)
    models.Project.objects.update(poll_error=logged("poll"))
    world.draft.failures[0] |= {"summary": f"error: {logged('draft')}", "evidence": ANYWHERE}
    world.draft.save()
    note = triage.note(case.issue, "A note", "tests")
    case.issue.events.filter(pk=note.pk).update(text=f"*{ANYWHERE}*")
    sent = {"number": 1, "action": "close", "state": "failed", "body": ANYWHERE, "error": logged("refusal")}
    case.issue.outgoing.create(event=note, **sent)
    runner = models.Runner.objects.create(name="xlogrunner", devices=["xloggpu"], seen_at=timezone.now())
    runner.offers.create(environment=environment, out_of_service=logged("probe"))
    where = {"runner": runner, "environment": environment, "revision": world.run.revision}
    lease = models.Lease.objects.create(**where, expires_at=timezone.now() + timedelta(hours=1))
    times = {"seconds": 5, "quiet_seconds": 0, "reported_at": timezone.now()}
    lease.live_builds.create(attempt=uuid4(), stage="builds", log=logged("live"), lines=1, **where, **times)
    result = Result(job=1, outcome="error", reason=logged("tried"), log=logged("tried")).model_dump()
    tried = {"environment": environment, "reproducer": case.reproducer, "outcome": "error", "result": result}
    line = world.trial.tried.create(case=case, environment=environment, change="not compared", caveat=logged("caveat"))
    for side in ("head", "merge"):
        world.run.revision.adhoc_runs.create(**tried, tried=line, side=side)
    ending = {"verdict": "error", "problem": logged("conflict"), "merge": world.run.revision}
    world.project.trials.create(ref=ANYWHERE, revision=world.run.revision)
    models.Build.objects.update(succeeded=False)
    models.Trial.objects.update(base=world.run.revision, finished_at=timezone.now(), **ending)


def read_everything(world, role):
    browser, caller = Client(), getattr(world, role or "anyone")
    if role:
        browser.force_login(world.people[role])
    gets = [(path, values) for _, method, path, values, _ in requests(world) if method == "GET"]
    answers = {path: caller.send("GET", path.format(**values)) for path, values in gets}
    parts = gets[0][1] | {"name": world.new, "environment": world.run.environment_id, "person": 1, "secret": "none"}
    reproducer = world.case.reproducer
    parts["attachment"] = reproducer.attachments.create(path=ANYWHERE, blob=reproducer.blob, size=1).pk
    for route in urls.urlpatterns:
        path = reverse(route.name, kwargs={name: parts[name] for name in route.pattern.converters})
        if route.name not in ("plotly", "harness"):
            answers[route.name] = browser.get(path, {"before": world.old, "after": world.new})
    assert all(answer.status_code < 500 for answer in answers.values())
    bodies = {name: answer.content for name, answer in answers.items()}
    return {
        name: (gzip.decompress(body) if body[:2] == b"\x1f\x8b" else body).decode() for name, body in bodies.items()
    }


def found(texts, pattern):
    return {f"{name}: {marker}" for name, text in texts.items() for marker in re.findall(pattern, text)}


@pytest.fixture
def world(db, repository, settings):
    settings.PUBLIC = True
    world = World(repository)
    plant(world)
    return world


@pytest.mark.slow
def test_the_public_sees_logs_only_where_a_project_opts_in(world):
    models.Project.objects.create(name="open", kind="pypi", location="open", public_logs=True)
    logs = rf"xlog[a-z]+|{re.escape(world.project.location)}"
    texts = read_everything(world, None)
    assert found(texts, rf"xsec\w*|xset\w*|{logs}") == set()
    assert all("to see the" in texts[page] for page in ("run", "case", "revision", "inbox", "trial"))

    update_project(world.project, public_logs=True)
    texts = read_everything(world, None)
    assert found(texts, r"xsec\w*|xset\w*") == set()
    assert found(texts, logs) == found(read_everything(world, "viewer"), logs)
    assert len(set(re.findall(logs, "".join(texts.values())))) > 20


@pytest.mark.parametrize("role", ROLES[1:])
def test_nobody_sees_a_secret_and_only_maintainers_see_settings(world, role):
    texts = read_everything(world, role)
    assert found(texts, r"xsec\w*") == set()
    assert bool(leaks := found(texts, r"xset\w*")) == (role == "maintainer"), leaks
    assert "$TOKEN $TOKEN" in texts["run"]
