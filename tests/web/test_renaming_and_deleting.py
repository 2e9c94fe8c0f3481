from uuid import UUID

import pytest
from django.apps import apps
from django.conf import settings
from django.db import connection
from filelock import FileLock

from tests.api.world import World as OneOfEach
from tests.investigations.sweeps.support import plant_draft
from tests.issues.uploads.support import UNKNOWN, upload
from tests.support import GOOD, Tracked
from tests.web.world import PASS, World, filled_in, wrong
from tracker.issues import actions, cases, deleting, people
from tracker.issues.projects import update_environment, update_project
from tracker.jobs import claims, leases
from tracker.jobs.problems import Work
from tracker.jobs.queue import send_adhoc_runs
from tracker.jobs.revisions import mirror_of
from tracker.models import (
    AdhocRun,
    InboxTest,
    Issue,
    Job,
    Outgoing,
    Problem,
    Project,
    Reproducer,
    Run,
    SavedView,
    Sweep,
    Token,
)
from tracker.review.issue import review_issue
from tracker.security.masking import without_secrets
from workers import protocol

SETTINGS = "/settings/projects/kernels/"


@pytest.fixture
def world(db):
    return World(environments=("local", "gpu"))


def path_of(environment):
    return f"/settings/environments/{environment.pk}/"


def delete(maintainer, environment):
    """Gives what it said would happen."""
    warning = maintainer.read(path_of(environment) + "deletion/")
    maintainer.does(path_of(environment) + "delete/", confirm=environment.name)
    for pk in Issue.objects.values_list("pk", flat=True):
        review_issue(pk, schedule=False)
    return warning


def save_views(person, *queries):
    SavedView.objects.bulk_create(SavedView(person=person, name=at, query=each) for at, each in enumerate(queries))


def queries():
    return [view.query for view in SavedView.objects.all()]


def test_a_renamed_project_takes_its_views_and_unsent_links_along(world, maintainer):
    World("other")
    update_project(world.project, webhook_url="https://hooks.invalid/1", mode="comment")
    case = world.case("dense", wrong(), None)
    actions.link_upstream(case.issue, "acme/kernels", 5, "tests")
    cases.require_environments(case, world.environments[:1], "tests")
    world.fix(case)
    save_views(maintainer.person, "q=kernels&project=kernels", "project=other")
    assert "already a project" in maintainer.is_refused(SETTINGS + "rename/", name="other")
    for bad in ("", "a/b", "x" * 65):
        assert "Bad name" in maintainer.is_refused(SETTINGS + "rename/", name=bad)
    maintainer.does(SETTINGS + "rename/", name="core")
    assert queries() == ["q=kernels&project=core", "project=other"]
    assert "/projects/core/issues/1/" in Outgoing.objects.get(state="pending").body
    assert "Fixed by 1.5" in maintainer.read("/projects/core/issues/1/")


def test_a_renamed_environment_takes_its_views_and_drafts_along(world, maintainer):
    World("other")
    draft, [local, gpu] = plant_draft(world.project), world.environments
    save_views(maintainer.person, "project=kernels&environment=local", "environment=local", "environment=gpu")

    def form(environment, name):
        return filled_in(maintainer.read(SETTINGS), path_of(environment), name=name)

    assert "already has an environment" in maintainer.is_refused(path_of(local), **form(local, "gpu"))
    maintainer.does(path_of(local), **form(local, "cpu"))
    maintainer.does(path_of(gpu), **form(gpu, "gfx90a"))
    draft.refresh_from_db()
    assert queries() == ["project=kernels&environment=cpu", "environment=local", "environment=gfx90a"]
    assert [failure["environment"] for failure in draft.failures] == ["cpu"]


@pytest.mark.parametrize("why", ["fails", "fails, as yet unreviewed", "is required"])
@pytest.mark.slow
def test_deleting_an_environment_closes_no_issue(world, maintainer, why):
    case, gpu = world.case("dense", wrong(), None), world.environments[1]
    if why == "is required":
        cases.require_environments(case, world.environments, "tests")
    else:
        world.record(case, wrong(), environment=1)
    world.fix(case)
    if "unreviewed" in why:
        gpu.statuses.all().delete()
    assert "go on hold, so this cannot close them: #1." in delete(maintainer, gpu)
    issue = Issue.objects.get()
    assert (issue.is_open, [blocker.reason for blocker in issue.blockers.all()]) == (True, ["held"])
    assert issue.events.filter(actor="maintainer", text__startswith="Deleted the environment gpu").exists()
    actions.hold(issue, "tests", held=False)
    world.record(case)
    assert case.issue.resolution == "fixed"  # so the hold alone kept it open


def test_an_environment_that_never_worked_holds_nothing(world, maintainer):
    case = world.case("dense", wrong())
    world.record(case, {"outcome": "error", "error_type": "ModuleNotFoundError"}, environment=1)
    assert "on hold" not in delete(maintainer, world.environments[1])
    assert (Issue.objects.get().held, Run.objects.count()) == (False, 2)
    last = path_of(world.environments[0]) + "delete/"
    assert "only environment" in maintainer.is_refused(last, confirm="local")


def test_a_closed_issue_s_loss_is_announced_and_its_verdict_stays_true(world, maintainer):
    case = world.case("dense", wrong(), None)
    world.record(case, *[PASS] * 6, environment=1, times=world.project.base_streak)
    world.fix(case)
    assert "Closed issues lose their runs there, even those that prove a fix: #1." in delete(
        maintainer, world.environments[0]
    )
    page = maintainer.read(case.issue.get_absolute_url())
    assert (Issue.objects.get().resolution, "Deleted the environment local, with its runs" in page) == ("fixed", True)
    assert "confirmed on gpu" not in page


def test_what_an_environment_leaves_behind(world, maintainer):
    local, gpu = world.environments
    update_environment(local, secrets={"TOKEN": "made-up-value"})
    case = world.case("dense", wrong(90))
    world.record(case, wrong(10), environment=1)
    upload(world.project, UNKNOWN, environment="gpu")
    upload(world.project, UNKNOWN + UNKNOWN.replace("pool", "conv"), environment="local")
    plant_draft(world.project)
    save_views(maintainer.person, "environment=local", "environment=gpu")
    here = {"revision": world.revisions[0], "environment": local, "reproducer": case.reproducer}
    trial = case.issue.trials.create(
        project=case.issue.project, ref="fix", revision=world.revisions[0], base=world.revisions[5]
    )
    send_adhoc_runs([AdhocRun(**here, tried=trial.tried.create(case=case, environment=local))])
    batch = claims.claim(protocol.Claim(runner="box", installs_packages=True, environment=local.pk), Token())

    assert "Nothing was deleted" in maintainer.is_refused(path_of(local) + "delete/", confirm="gpu")
    maintainer.does(path_of(local) + "delete/", confirm="local")
    connection.check_constraints()
    late = protocol.Progress(results=[protocol.Result(job=batch.jobs[0].id, outcome="pass")])
    assert not leases.report(UUID(batch.lease), late)
    assert (Job.objects.exists(), world.project.drafts.exists(), trial.tried.exists()) == (False, False, False)
    assert (Issue.objects.get().summary.mismatch_percent, queries()) == (10, ["environment=gpu"])
    assert (InboxTest.objects.get().latest.environment, world.project.inbox.count()) == (gpu, 1)
    assert without_secrets("made-up-value") == "$TOKEN"


def test_a_deleted_project_leaves_nothing_and_takes_nothing_of_another(
    maintainer, repository, django_capture_on_commit_callbacks
):
    def stored():
        kept = ("Person", "HiddenValue", "BulkChange", "Label")
        models = (model for model in apps.get_app_config("tracker").get_models() if model.__name__ not in kept)
        return {model.__name__: model._base_manager.count() for model in models}

    def delete_project(name):
        with django_capture_on_commit_callbacks(execute=True):
            maintainer.does(f"/settings/projects/{name}/delete/", confirm=name)
        connection.check_constraints()

    maintainer.person.username = "first"
    maintainer.person.save()
    mirrors = settings.HOME / "mirrors"
    others = set(mirrors.glob("*/"))
    repository.commit(GOOD)
    shared = Tracked(repository, name="other").add().reproducer
    before = stored()
    world = OneOfEach(repository)
    world.tracked.add("echo its own", name="conv")
    people.add_runner_token("box", world.project)
    SavedView.objects.update(query="project=kernels")
    Token.objects.filter(kind=Token.Kind.API).delete()

    warning = maintainer.read(SETTINGS + "deletion/")
    assert all(each in warning for each in ("2 open issues, 1 closed issue", "1 runner token, 3 saved views"))
    assert "Nothing was deleted" in maintainer.is_refused(SETTINGS + "delete/", confirm="Kernels")
    delete_project("kernels")
    assert (stored(), Reproducer.objects.get(), len(set(mirrors.glob("*/")) - others)) == (before, shared, 1)
    delete_project("other")
    assert (Project.objects.exists(), any(stored().values()), set(mirrors.glob("*/"))) == (False, False, others)


def test_deleting_a_revision_reads_no_other_s_runs(db):
    """The database looks for the rows that name each one, with the write lock held."""
    indexed = connection.introspection.get_constraints(connection.cursor(), Run._meta.db_table).values()
    leading = {each["columns"][0] for each in indexed if each["index"]}
    assert {field.column for field in Run._meta.fields if field.is_relation} <= leading


def test_the_problem_of_a_sweep_goes_with_its_environment(world, maintainer):
    world.case("dense", wrong())
    revision = world.project.revisions.first()
    kept, gone = (Sweep.objects.create(environment=each, revision=revision) for each in world.environments)
    for sweep in (kept, gone):
        Work(Problem.Kind.SWEEP, str(sweep.pk), world.project.pk).failed("No suite")
    delete(maintainer, gone.environment)
    assert [problem.subject for problem in Problem.objects.all()] == [str(kept.pk)]


def test_a_fetch_that_hangs_does_not_hold_up_deleting(transactional_db, repository, track, monkeypatch):
    monkeypatch.setattr(deleting, "SECONDS_FOR_A_FETCH", 0)
    repository.commit(GOOD)
    project = track().project
    with FileLock(mirror_of(project).path.with_suffix(".lock")):
        deleting.delete(project, project.name, "tests")
    assert not Project.objects.exists()
