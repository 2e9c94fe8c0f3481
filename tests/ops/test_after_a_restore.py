import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.integrations.conftest import fixed, github, linked, tracked  # noqa: F401
from tests.integrations.fake import TOKEN
from tests.ops.make_fixture import ROOT
from tests.support import BAD, GOOD
from tracker.jobs import claims
from tracker.jobs.queue import request_runs
from tracker.models import Job, Token
from tracker.ops.backup import back_up
from workers import protocol

pytestmark = pytest.mark.slow

LATER_MIGRATION = """
from django.db import migrations, models

class Migration(migrations.Migration):
    dependencies = [("tracker", "{last}")]
    operations = [migrations.AddField("job", "later", models.IntegerField(default=7))]
"""
LATER_ALLCLOSE = "import tracker.settings as s, tracker.cli as c; s.MIGRATION_MODULES = {'tracker': 'later'}; c.main()"


@pytest.mark.parametrize("on_postgresql", [False, True])
def test_work_goes_on_in_a_bare_home(repository, track, installation, tmp_path, settings, request, on_postgresql):
    repository.commit(BAD)
    old = track()
    case = old.add()
    old.verify()
    request_runs(case.issue.cases.all(), [old.project.tip], old.project.environments.all())
    settings.LEASE_SECONDS = 0
    assert claims.claim(
        protocol.Claim(runner="gone", installs_packages=True, environment=Job.objects.get().environment_id), Token()
    )
    back_up(tmp_path / "saved.zip")

    new = installation("new", DATABASE_URL=request.getfixturevalue("postgres").url if on_postgresql else "")
    new("restore", tmp_path / "saved.zip")
    fix = repository.commit(GOOD)
    new("verify", "kernels")
    [issue] = json.loads(new("status", "kernels", "--json"))["issues"]
    assert (issue["state"], issue["fixed_by"]) == ("closed", fix)
    assert [run["outcome"] for run in issue["cases"][0]["runs"] if run["purpose"] == "requested"] == ["mismatch"]


def test_a_message_sent_since_the_backup_is_not_sent_again(fixed, github, installation, tmp_path):  # noqa: F811
    back_up(tmp_path / "saved.zip")
    fixed.send()
    assert fixed.told() == (1, "closed")

    new = installation("new", ALLCLOSE_GITHUB_API=github.url, ALLCLOSE_GITHUB_TOKEN=TOKEN)
    new("restore", tmp_path / "saved.zip")
    assert "nothing to send" in new("github", "sync", "kernels")
    assert fixed.told() == (1, "closed")


@pytest.mark.first_start
def test_a_later_version_takes_our_backup_and_we_refuse_its_own(repository, track, allclose, tmp_path):
    repository.commit(BAD)
    old = track()
    old.add()
    old.verify()
    last_job = max(old.runs().values_list("job_number", flat=True))
    back_up(tmp_path / "ours.zip")
    migrations = shutil.copytree(ROOT / "tracker/migrations", tmp_path / "later")
    (migrations / "9999_later.py").write_text(LATER_MIGRATION.format(last=max(migrations.glob("0*.py")).stem))

    for command in (["restore", "ours.zip"], ["backup", "later.zip"]):
        subprocess.run(
            [sys.executable, "-c", LATER_ALLCLOSE, *command], env=allclose.variables, cwd=tmp_path, check=True
        )
    with closing(sqlite3.connect(allclose.home / "allclose.sqlite3")) as database:
        assert database.execute("SELECT later FROM tracker_job").fetchall() == []
        assert database.execute("SELECT seq FROM sqlite_sequence WHERE name = 'tracker_job'").fetchone()[0] >= last_job
    for command in (["status", "kernels"], ["backup", tmp_path / "more.zip"], ["restore", tmp_path / "later.zip"]):
        assert "made by a newer Allclose" in allclose.refuses(*command)
