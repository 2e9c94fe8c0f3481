from importlib import import_module

import pytest
from django.core.management import call_command
from django.db import connection, migrations
from django.db.migrations.executor import MigrationExecutor
from django.utils import timezone

from tracker.models import Case, Environment, Job


def test_no_migration_is_missing(db):
    call_command("makemigrations", "--check", "--dry-run", verbosity=0)


@pytest.fixture
def old_model(transactional_db, monkeypatch):
    """Gives a model by name, in a database that is taken back to before migration 0013."""
    rename_purpose = import_module("tracker.migrations.0013_plain_names").Migration.operations[-1]
    monkeypatch.setattr(rename_purpose, "reverse_code", migrations.RunPython.noop)
    state = MigrationExecutor(connection).migrate([("tracker", "0012_index_of_crossings")])
    yield lambda name: state.apps.get_model("tracker", name)
    call_command("migrate", verbosity=0)


@pytest.mark.slow
def test_queued_jobs_statuses_and_checks_are_carried_to_their_new_names(old_model):
    def make(model, **fields):
        return old_model(model).objects.create(**fields)

    project = make("Project", name="kernels")
    revision, environment = make("Revision", project=project, name="1.0"), make("Environment", project=project)
    where = {"revision": revision, "environment": environment}
    reproducer = make("Reproducer", kind="command", blob=make("Blob", digest="a", content=b"check"), size=5)
    case = make("Case", issue=make("Issue", project=project, number=1), name="dense")
    run = make("Run", **where, case=case, purpose="head", epoch=0, outcome="mismatch", rigour={"assertions": 3})
    make("Standing", case=case, environment=environment, status="failing", run=run)
    queued = {"seed": 1, "likely_seconds": 1, "rank": timezone.now()}
    make("Job", **where, **queued, purpose="errand", errand=make("Errand", **where, reproducer=reproducer, rtol=0.5))
    make("Job", **where, **queued, purpose="head", case=case)

    call_command("migrate", verbosity=0)

    adhoc, head = Job.objects.order_by("pk")
    assert (adhoc.purpose, adhoc.adhoc_run.rtol, adhoc.adhoc_run.reproducer_id) == ("adhoc", 0.5, reproducer.pk)
    assert (head.purpose, head.adhoc_run) == ("head", None)
    status = Case.objects.get().statuses.get()
    assert (status.status, status.run.pk, status.run.checks) == ("failing", run.pk, {"assertions": 3})


@pytest.mark.slow
def test_a_sandbox_line_that_was_stored_with_spaces_is_stripped(old_model):
    project = old_model("Project").objects.create(name="kernels")
    for name, line in (("off", "none\n"), ("default", " "), ("wrapped", "nice -n 5")):
        old_model("Environment").objects.create(project=project, name=name, sandbox=line)

    call_command("migrate", verbosity=0)

    assert list(Environment.objects.values_list("sandbox", flat=True)) == ["none", "", "nice -n 5"]
