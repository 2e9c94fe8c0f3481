"""The store on a real S3 server."""

import pytest

from tests.servers import S3, wait_until
from tests.store.lookup import write_lookup
from tests.store.support import add, large, stored, with_files
from tests.team import Team
from tracker.base.errors import UserError
from tracker.base.variables import store_address
from tracker.models import Blob, store
from tracker.models.blobs import put
from tracker.ops.doctor.files import check_store

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server():
    with S3() as started:
        yield started


@pytest.fixture
def s3(server):
    yield server
    for each in server.connect().objects.all():
        each.delete()


@pytest.fixture
def use(s3, settings, monkeypatch):
    def use(**changes):
        for name, value in (s3.variables | changes).items():
            monkeypatch.setenv(name, value)
        address = store_address(None)
        settings.STORE = address.place
        settings.STORAGES = settings.STORAGES | {"default": {"BACKEND": address.backend, "OPTIONS": address.options}}

    return use


def keys(s3):
    return [each.key for each in s3.connect().objects.all()]


def test_a_file_is_read_whole_or_in_pieces_and_a_lost_one_is_named(project, s3, use):
    use()
    content = (weights := large(1, 20 * 2**20)).open().read()
    add(project, "bert", with_files("bert", weights))
    key = f"team/{store.name_of(weights.digest)}"
    assert keys(s3) == [key]
    blob = Blob.objects.get(pk=weights.digest)
    assert (blob.read(), list(blob.piece(blob.size, 9))) == (content, [])
    assert b"".join(blob.piece(5, 2**21)) == content[5:][: 2**21]
    s3.connect().put_object(Key=key, Body=content[::-1])
    assert f"{blob.digest} is damaged" in next(check_store(read_all=False)).text
    store.delete(blob.digest)
    assert f"{blob.digest} is missing" in next(check_store(read_all=False)).text
    with pytest.raises(store.StoreError, match="lacks most of this database's files"):
        add(project, "other", with_files("other", large(2)))
    s3.connect().put_object(Key="team/start-again", Body=b"")
    add(project, "other", with_files("other", large(2)))


def test_a_file_that_changes_on_its_way_is_not_stored(db, s3, use):
    use()
    file = large(1, 20 * 2**20)
    file.open = large(2, file.size).open
    with pytest.raises(store.ChangedError):
        put(file)
    assert keys(s3) == []


def test_a_refusal_is_one_line_with_no_key_in_it(db, use):
    use(ALLCLOSE_S3_SECRET_KEY="made-up-and-wrong")
    with pytest.raises(UserError, match=r"^The store at s3://allclose/team cannot be read: it answered 403\.$"):
        put(large(1))
    finding = next(check_store(read_all=False))
    assert (finding.level, "made-up" in str(finding)) == ("broken", False)


def test_a_model_goes_from_a_laptop_to_a_team_on_s3_runs_there_and_comes_back(
    s3, allclose, installation, repository, tmp_path
):
    digest = write_lookup(tmp_path / "lookup")
    repository.commit()
    allclose("project", "add", "p", "--git", repository.path)
    allclose("case", "add", "p", "--issue", 1, "--onnx", tmp_path / "lookup")
    allclose("backup", tmp_path / "laptop.zip")
    with Team(tmp_path, backup=tmp_path / "laptop.zip", **s3.variables) as team:
        assert keys(s3) == [f"team/{store.name_of(digest)}"]
        team.start_tracker()
        team.start_runner("runner-cuda", "p/local")
        assert wait_until(lambda: team.query("SELECT outcome FROM tracker_run"))[0] == ("pass",)
        team.allclose("backup", tmp_path / "team.zip")
        team.allclose("project", "delete", "p", "--confirm", "p")
        assert (keys(s3), (tmp_path / "tracker/store").exists()) == ([], False)
    (laptop := installation("laptop"))("restore", tmp_path / "team.zip")
    assert stored(laptop.home / "store") == {digest}
