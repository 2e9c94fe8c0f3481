import zipfile

import pytest

from tests.ops.test_backup import rewritten
from tests.store.support import add, damage, large, path_of, stored, with_files
from tracker.base.errors import UserError
from tracker.models.store import name_of
from tracker.ops.backup import back_up

pytestmark = pytest.mark.django_db(transaction=True)
FIRST, SECOND = large(1), large(2)


@pytest.mark.parametrize("lose", [damage, lambda path: path.unlink()], ids=["damaged", "missing"])
def test_a_lost_file_stops_a_backup_before_it_replaces_the_one_that_has_it(project, tmp_path, lose):
    add(project, "bert", with_files("bert", FIRST, SECOND))
    back_up(path := tmp_path / "saved.zip")
    lose(path_of(FIRST))
    with pytest.raises(UserError, match=f"No backup was made. The stored file {FIRST.digest} is"):
        back_up(path, overwrite=True)
    assert zipfile.ZipFile(path).read(f"store/{name_of(FIRST.digest)}") == FIRST.open().read()
    manifest = back_up(path, overwrite=True, skip_lost=True)
    assert (manifest.files, manifest.lost_files) == ({SECOND.digest: SECOND.size}, [FIRST.digest])


@pytest.mark.slow
@pytest.mark.first_start
def test_a_backup_with_a_wrong_file_restores_nothing(project, tmp_path, allclose):
    def swap(members, _):
        members[f"store/{name_of(FIRST.digest)}"] = SECOND.open().read()

    add(project, "bert", with_files("bert", FIRST))
    back_up(path := tmp_path / "saved.zip")
    assert "damaged" in allclose.refuses("restore", rewritten(path, swap))
    assert stored(allclose.home / "store") == set()
    assert "and 1 large file" in allclose("restore", path)
    assert stored(allclose.home / "store") == {FIRST.digest}
