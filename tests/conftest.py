import os
import shutil
import subprocess
import sys

import pytest
from django.contrib.contenttypes.management import create_contenttypes
from django.db import connection
from django.db.models.signals import post_migrate
from filelock import FileLock

from tests.servers import Postgres
from tests.support import BAD, Repository, Tracked
from tracker.models import Environment
from tracker.review.issue import Review


def pytest_sessionstart():
    # These would fill two tables that Allclose never reads, again after each test that empties the database.
    post_migrate.disconnect(create_contenttypes)
    post_migrate.disconnect(dispatch_uid="django.contrib.auth.management.create_permissions")


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory, worker_id):
    """An SQLite file to copy. Migrating takes seconds, so it is done once in a run, for all of xdist's workers."""
    own = tmp_path_factory.getbasetemp()
    home = (own if worker_id == "master" else own.parent) / "template"
    with FileLock(home.with_suffix(".lock")):
        if not (template := home / "empty.sqlite3").exists():
            CommandLine(home)("project", "list")
            (home / "allclose.sqlite3").rename(template)
    return template


@pytest.fixture(scope="session")
def django_db_keepdb():
    """Or Django would delete the copy of the empty database, and migrate another."""
    return connection.vendor == "sqlite"


@pytest.fixture(scope="session")
def django_db_modify_db_settings(request):
    """Each process has a database of its own: an SQLite file, or with TEST_DATABASE=postgresql a whole server."""
    if connection.vendor != "postgresql":
        shutil.copy(request.getfixturevalue("empty_database"), connection.settings_dict["TEST"]["NAME"])
        yield
        return
    with Postgres(durable=False) as server:
        connection.settings_dict["PORT"] = server.port
        yield


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "repository")


@pytest.fixture
def track(transactional_db, repository):
    """Call it once the repository has a commit. Its programs are confined, and may also use the test's own folder."""

    def track(environment=None, **settings):
        environment = environment or Environment(allowed_paths=[str(repository.path.parent)])
        return Tracked(repository, environment=environment, **settings)

    return track


class CommandLine:
    """The real `allclose` command, with a home of its own."""

    def __init__(self, home, database=None):
        self.home = home
        if database:
            home.mkdir(mode=0o700)
            shutil.copy(database, home / "allclose.sqlite3")
        self.variables = {**os.environ, "ALLCLOSE_HOME": str(home)}

    def start(self, *arguments, **options):
        command = [sys.executable, "-m", "tracker.cli", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, env=self.variables, text=True, **(pipes | options))

    def __call__(self, *arguments, timeout=240):
        process = self.start(*arguments)
        output, errors = process.communicate(timeout=timeout)
        assert (process.returncode, errors) == (0, "")
        return output

    def refuses(self, *arguments):
        process = self.start(*arguments)
        output, errors = process.communicate(timeout=120)
        assert process.returncode != 0
        assert (output, errors.count("\n")) == ("", 1), errors
        return errors


@pytest.fixture
def allclose(tmp_path, request):
    is_first = request.node.get_closest_marker("first_start")
    return CommandLine(tmp_path / "home", None if is_first else request.getfixturevalue("empty_database"))


@pytest.fixture
def tracked(repository, track):
    repository.commit(BAD)
    return track()


@pytest.fixture
def reviewed(monkeypatch):
    """The number of each issue that gets a review."""
    numbers, carry_out = [], Review.carry_out

    def counting(review, schedule):
        numbers.append(review.issue.number)
        carry_out(review, schedule)

    monkeypatch.setattr(Review, "carry_out", counting)
    return numbers
