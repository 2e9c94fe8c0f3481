import gzip
import json
import sqlite3
from contextlib import closing

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from tests.investigations.experiments.models import plant_experiment
from tests.investigations.sweeps.support import plant_draft
from tests.issues.uploads.support import upload
from tests.ops.make_fixture import FIXTURES
from tests.support import run_data_migration
from tests.web.world import PASS, wrong
from tracker.issues import triage
from tracker.models import AdhocRun, CaseStatus, DraftIssue, Environment, HiddenValue, Run
from tracker.review.issue import review_issue
from tracker.security import rewriting

LEAK = "AWS_SECRET_ACCESS_KEY=xyzzy/1+ {'HF_TOKEN': 'xyzzy-2'} https://a:xyzzy@git.invalid é\"xyzzy$3 xyzzy-bare"
MASKED = "AWS_SECRET_ACCESS_KEY=[hidden] {'HF_TOKEN': '[hidden]'} https://git.invalid $KEY $MY_TOKEN"
VARIABLES = {"KEY": 'é"xyzzy$$3', "TYPE": "bfloat16", "WORD": "INVALID_GRAPH"}


def migrate():
    with CaptureQueriesContext(connection) as queries:
        run_data_migration("0008_mask_stored_output", "mask_stored_output")
    return [query["sql"] for query in queries if query["sql"].startswith("UPDATE")]


def test_the_upgrade_masks_stored_output_and_changes_no_verdict(world, monkeypatch):
    monkeypatch.setattr(rewriting, "ROWS_AT_ONCE", 3)
    monkeypatch.setenv("MY_TOKEN", "xyzzy-bare")
    Environment.objects.update(variables=VARIABLES)
    error = {"outcome": "error", "reason": LEAK, "log": LEAK, "fingerprint": {"libraries": [LEAK]}}
    case = world.case("test[bfloat16]", PASS, wrong(), error | {"checks": {"failed": ["test[bfloat16]"]}})
    unloaded = world.case("other", {"outcome": "error", "reason": "INVALID_GRAPH"})
    upload(world.project, "FAILED a.py::test[bfloat16] - ValueError: HF_TOKEN=xyzzy-2")
    run, note = case.runs.last(), triage.note(case.issue, "Try bfloat16", "tests")
    case.issue.events.create(kind="failing", text=LEAK)
    run.revision.builds.create(environment=run.environment, succeeded=False, log=LEAK, finished_at=run.created_at)
    plant_experiment(run)
    plant_draft(world.project, LEAK)
    AdhocRun.objects.update(result={"outcome": "error", "log": LEAK})
    verdicts = list(CaseStatus.objects.values_list("case", "status", "run"))

    updates = migrate()
    assert sum('"tracker_run"' in sql for sql in updates) == 3
    run.refresh_from_db()
    assert (run.log, run.reason, run.fingerprint) == (MASKED, MASKED, {"libraries": [MASKED]})
    tables = (Run.with_reported, AdhocRun.objects, DraftIssue.objects, run.revision.builds)
    assert "xyzzy" not in repr([list(rows.values()) for rows in (*tables, case.issue.events, case.issue.blockers)])
    assert (run.checks["failed"], case.issue.events.get(pk=note.pk).text) == (["test[bfloat16]"], "Try bfloat16")
    assert unloaded.runs.last().reason == "INVALID_GRAPH"
    assert HiddenValue.objects.filter(name="TYPE", value="bfloat16").exists()
    assert migrate() == []
    for each in (case, unloaded):
        review_issue(each.issue_id, schedule=False)
    assert sorted(CaseStatus.objects.values_list("case", "status", "run")) == sorted(verdicts)


@pytest.mark.slow
@pytest.mark.first_start
def test_an_old_backup_is_masked_as_it_is_restored(allclose, tmp_path):
    allclose.home.mkdir()
    database = allclose.home / "allclose.sqlite3"
    database.write_bytes(gzip.decompress((FIXTURES / "0.2.0/allclose.sqlite3.gz").read_bytes()))
    with closing(sqlite3.connect(database)) as old, old:
        old.execute("UPDATE tracker_environment SET variables = ?", [json.dumps(VARIABLES)])
        old.execute("UPDATE tracker_run SET log = ?", [LEAK])
    allclose("backup", tmp_path / "old.zip")
    allclose.variables |= {"ALLCLOSE_HOME": str(tmp_path / "new"), "MY_TOKEN": "xyzzy-bare"}
    allclose("restore", tmp_path / "old.zip")
    with closing(sqlite3.connect(tmp_path / "new" / "allclose.sqlite3")) as new:
        assert new.execute("SELECT DISTINCT log FROM tracker_run").fetchall() == [(MASKED,)]
        assert new.execute("SELECT DISTINCT public_logs FROM tracker_project").fetchall() == [(0,)]
