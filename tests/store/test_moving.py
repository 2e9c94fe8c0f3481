"""An earlier version kept everything in the database."""

import gzip
import sqlite3
from contextlib import closing

import pytest

from tests.ops.make_fixture import FIXTURES
from tests.store.support import damage, large, path_of, stored
from tracker.models import Blob, store
from tracker.ops.doctor.files import check_store
from tracker.ops.moving import left_in_database, move_to_store

FILES = [large(seed, 3 * 2**20) for seed in range(3)]
CONTENTS = {file.digest: file.open().read() for file in FILES}


@pytest.fixture
def old_rows(db):
    Blob.objects.bulk_create(Blob(digest=digest, size=len(each), content=each) for digest, each in CONTENTS.items())


def everything():
    return {blob.digest: blob.read() for blob in Blob.objects.all()}


def test_a_move_that_is_interrupted_loses_nothing_and_goes_on(old_rows, monkeypatch):
    save = store.save

    def save_and_stop(blob):
        save(blob)
        if len(stored()) == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(store, "save", save_and_stop)
        move_to_store()
    assert (everything(), left_in_database().count()) == (CONTENTS, 2)
    assert (move_to_store(), everything(), stored(), left_in_database().count()) == (2, CONTENTS, set(CONTENTS), 0)


def test_the_database_keeps_what_the_store_does_not_give_back(old_rows, monkeypatch):
    save = store.save
    monkeypatch.setattr(store, "save", lambda blob: (save(blob), damage(path_of(blob))))
    with pytest.raises(store.LostError):
        move_to_store()
    assert everything() == CONTENTS


def test_a_team_must_name_its_store_before_anything_moves(old_rows, settings):
    settings.STORE_IS_KNOWN_TO_LAST = False
    assert (move_to_store(), stored()) == (0, set())
    *_, warning = check_store(read_all=False)
    assert (warning.text, "Set ALLCLOSE_STORE" in warning.remedy) == ("The database still holds 3 large files.", True)


def test_a_piece_of_what_has_not_moved_is_read_without_the_rest(old_rows):
    blob = Blob.objects.only("size").get(pk=FILES[0].digest)
    pieces = [b"".join(blob.piece(start, 2**21)) for start in (0, 2**21, blob.size)]
    assert (b"".join(pieces), "content" in blob.get_deferred_fields()) == (CONTENTS[blob.digest], True)


def with_old_database(allclose):
    """That of 0.8.0, in which one reproducer has the large files."""
    allclose.home.mkdir()
    path = allclose.home / "allclose.sqlite3"
    path.write_bytes(gzip.decompress((FIXTURES / "0.8.0/allclose.sqlite3.gz").read_bytes()))
    with closing(sqlite3.connect(path)) as database, database:
        database.executemany("INSERT INTO tracker_blob (digest, content) VALUES (?, ?)", CONTENTS.items())
        attach = "INSERT INTO tracker_attachment (reproducer_id, path, blob_id, size) VALUES (1, ?1, ?1, ?2)"
        database.executemany(attach, [(file.digest, file.size) for file in FILES])
    return path


@pytest.mark.slow
@pytest.mark.first_start
def test_an_upgrade_moves_them_and_the_database_shrinks(allclose):
    database = with_old_database(allclose)
    assert "rows in" in allclose("backup", allclose.home / "before.zip")
    upgrade = allclose.start("project", "list")
    assert (upgrade.communicate()[1].count("\n"), upgrade.returncode) == (1, 0)
    assert stored(allclose.home / "store") == set(CONTENTS)
    assert database.stat().st_size < FILES[0].size


@pytest.mark.slow
@pytest.mark.first_start
def test_an_upgrade_goes_on_without_a_store_that_cannot_be_written_to(allclose):
    with_old_database(allclose)
    (in_the_way := allclose.home / "store").touch()
    upgrade = allclose.start("project", "list")
    assert ("Large files stay in the database" in upgrade.communicate()[1], upgrade.returncode) == (True, 0)
    in_the_way.unlink()
    allclose("prune", "--days", 36500)
    assert stored(allclose.home / "store") == set(CONTENTS)
