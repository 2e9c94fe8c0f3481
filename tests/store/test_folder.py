import os
import shutil
from functools import partial
from pathlib import Path

import pytest

from tests.store.support import add, damage, large, pass_days, path_of, stored, with_files
from tracker.base.errors import UserError
from tracker.base.variables import store_address
from tracker.issues.collecting import collect_files
from tracker.issues.reproducers import from_script
from tracker.models import Blob, store
from tracker.models.blobs import LARGEST_IN_DATABASE, put
from tracker.ops.doctor import files
from tracker.ops.moving import move_to_store
from workers.shared.scripts import Header, with_header


def findings(read_all=False):
    return [f"{each.level}: {each.text}" for each in files.check_store(read_all)]


def test_what_is_large_is_stored_once_and_what_is_small_stays_in_the_database(project):
    weights, small = large(1), large(2, LARGEST_IN_DATABASE)
    add(project, "first", with_files("first", weights, small))
    written = path_of(weights).stat()
    add(project, "second", with_files("second", weights))
    assert (stored(), path_of(weights).stat().st_ino, written.st_mode & 0o077) == ({weights.digest}, written.st_ino, 0)
    assert [blob.digest for blob in Blob.objects.filter(content=None)] == [weights.digest]
    assert all(Blob.objects.get(pk=each.digest).read() == each.open().read() for each in (weights, small))


@pytest.mark.parametrize("size", [LARGEST_IN_DATABASE, LARGEST_IN_DATABASE + 1, 3 * LARGEST_IN_DATABASE])
def test_a_file_that_changes_after_it_was_hashed_is_not_stored(db, size):
    file = large(1)
    file.open = large(2, size).open
    with pytest.raises(UserError, match="changed while it was being stored"):
        put(file)
    assert stored() == set()


def test_the_drafts_of_a_killed_process_go(db, settings):
    put(large(1))
    (draft := Path(settings.STORE, "drafts/old")).touch()
    os.utime(draft, (0, 0))
    put(large(2))
    assert len(stored()) == 2


def test_a_damaged_file_is_never_read_to_its_end(db):
    blob = put(large(1, 3 * LARGEST_IN_DATABASE))
    damage(path_of(blob))
    read = []
    with pytest.raises(store.LostError, match=f"{blob.digest} is damaged"):
        read.extend(store.chunks(blob))
    assert sum(map(len, read)) < blob.size


def test_doctor_names_each_lost_file_and_adding_it_again_mends_it(project, settings, monkeypatch):
    missing, cut, flipped = lost = [large(seed, LARGEST_IN_DATABASE + seed) for seed in (1, 2, 3)]
    add(project, "bert", with_files("bert", *lost))
    assert findings() == [f"ok: {settings.STORE} holds 3 large files (3.1 MB)."]
    path_of(missing).unlink()
    os.truncate(path_of(cut), 5)
    damage(path_of(flipped))
    assert findings() == [
        f"broken: The file {file.digest} is {how}. It belongs to bert of issue 1 in models."
        for file, how in zip(lost, ["missing", "damaged", "damaged"], strict=True)
    ]
    add(project, "bert", with_files("bert", *lost))
    monkeypatch.setattr(files, "BYTES_TO_READ", missing.size + cut.size)
    assert findings()[1:] == ["unchecked: Of 1 file, only the size was checked."]
    [still_lost] = findings(read_all=True)
    assert flipped.digest in still_lost


@pytest.mark.parametrize("is_there", [False, True])
def test_a_process_that_sees_another_store_leaves_the_files_alone(project, settings, is_there):
    add(project, "first", with_files("first", large(1), large(2), large(3)))
    unused, old = put(large(4)), large(5)
    Blob.objects.create(digest=old.digest, size=old.size, content=old.open().read())
    pass_days(2)
    shutil.rmtree(settings.STORE)
    if is_there:  # as a disk's mount point is, or a folder in which `doctor` has tried to write
        Path(settings.STORE).mkdir()
    add(project, "same", with_files("same", large(1)))  # which may be to mend it
    second = partial(add, project, "second", with_files("second", large(6)))
    for step in (second, move_to_store, collect_files):
        with pytest.raises(UserError, match="Give ALLCLOSE_STORE the one that the server has"):
            step()
    assert (stored(), Blob.objects.filter(pk=unused.pk).exists()) == ({large(1).digest}, True)
    Path(settings.STORE, "start-again").touch()
    second()
    assert path_of(large(6)).exists()


def test_a_script_cannot_take_a_models_file_by_its_digest(project):
    add(project, "bert", with_files("bert", weights := large(1)))
    script = with_header("print(open('w', 'rb').read())", Header(files={"w": weights.digest}))
    with pytest.raises(UserError, match="names the file w, which is not stored here"):
        add(project, "script", from_script(script.encode()))


@pytest.mark.parametrize(
    "variable, value",
    [
        ("STORE", "relative/folder"),
        ("STORE", "s3://key:made-up@bucket"),
        ("STORE", "s3://bucket/../other"),
        ("S3_ENDPOINT", "http://key:made-up@127.0.0.1:9000"),
        ("S3_REGION", "made-up region"),
        ("S3_SECRET_KEY", "made-up"),
    ],
)
def test_a_wrong_setting_is_named_and_never_quoted(monkeypatch, variable, value):
    monkeypatch.setenv("ALLCLOSE_STORE", "s3://bucket")
    monkeypatch.setenv(f"ALLCLOSE_{variable}", value)
    with pytest.raises(UserError, match=f"ALLCLOSE_{variable}") as refusal:
        store_address(Path("/store"))
    assert "made-up" not in str(refusal.value)
