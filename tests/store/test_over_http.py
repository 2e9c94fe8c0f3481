"""Large files through the real server."""

import io
import json
import socket
import threading
import zipfile
from contextlib import closing
from urllib.parse import urlsplit

import httpx
import numpy as np
import onnx
import pytest
from django.test import Client

from tests.servers import wait_until
from tests.store.lookup import write_lookup
from tests.store.support import add, damage, large, path_of, stored, with_files
from tracker.issues.people import add_person
from tracker.issues.reproducers import from_onnx
from tracker.models import Blob, Person, Token
from tracker.models.store import name_of
from tracker.server import http, large_requests
from tracker.server.http import http_server
from workers.client.api import Api
from workers.client.fetching import fetch_reproducers
from workers.machine.cache import Entry
from workers.protocol import Job

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def url():
    with http_server() as address:
        yield address


@pytest.fixture
def maintainer():
    return add_person("ada", Person.Role.MAINTAINER)


@pytest.fixture
def api(url, maintainer):
    headers = {"Authorization": f"Bearer {Token.issue(Token.Kind.API, person=maintainer)[1]}"}
    with httpx.Client(base_url=f"{url}/api/v1", headers=headers, timeout=60, trust_env=False) as client:
        yield client


@pytest.fixture
def lookup(project, tmp_path):
    digest = write_lookup(tmp_path / "lookup")
    return add(project, "lookup", from_onnx(tmp_path / "lookup")), Blob.objects.get(pk=digest)


def first_answer(url, size, **headers):
    """To the headers alone."""
    with socket.create_connection((urlsplit(url).hostname, urlsplit(url).port), timeout=20) as connection:
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        connection.sendall(f"POST / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: {size}\r\n{lines}\r\n".encode())
        return int(connection.recv(1000).split()[1])


def test_a_large_request_is_judged_before_its_body_is_sent(url, api, maintainer, monkeypatch):
    (browser := Client()).force_login(maintainer)
    token, size = {"Authorization": api.headers["Authorization"]}, large_requests.LARGEST_FROM_ANYONE + 1
    assert first_answer(url, size, **token) == 100
    assert first_answer(url, size, Cookie=f"sessionid={browser.cookies['sessionid'].value}") == 100
    assert first_answer(url, size, Authorization="Bearer made-up", Cookie="sessionid=made-up-session") == 401
    assert first_answer(url, large_requests.LARGEST + 1, **token) == 413
    monkeypatch.setattr(large_requests, "COPIES", 10**9)
    assert first_answer(url, size, **token) == 507


@pytest.mark.slow
@pytest.mark.parametrize("in_chunks", [False, True])
def test_a_case_downloads_whole_and_uploads_as_the_same(
    api, project, lookup, tmp_path, monkeypatch, settings, in_chunks
):
    monkeypatch.setattr(large_requests, "LARGEST_FROM_ANYONE", 2**20)
    case, table = lookup
    whole = api.get(f"cases/{case.pk}/reproducer").content
    assert zipfile.ZipFile(io.BytesIO(whole)).read("table.bin") == (tmp_path / "lookup/table.bin").read_bytes()
    other = add(project, "other", None)
    request = api.build_request("POST", f"cases/{other.pk}/reproducer?kind=onnx", files={"file": ("case.zip", whole)})
    if in_chunks:
        del request.headers["Content-Length"]
        request.headers["Transfer-Encoding"] = "chunked"
    assert api.send(request).json()["reproducer"]["digest"] == case.reproducer.blob_id
    assert stored() == {table.digest}
    wait_until(lambda: not list(settings.HOME.glob("*.upload*")), seconds=10)


@pytest.mark.slow
def test_a_download_with_a_lost_file_never_looks_whole(api, lookup):
    case, table = lookup
    damage(path_of(table))
    with pytest.raises(httpx.RemoteProtocolError):
        api.get(f"cases/{case.pk}/reproducer")
    path_of(table).unlink()
    assert f"{table.digest} is missing" in api.get(f"cases/{case.pk}/reproducer").text


@pytest.mark.slow
def test_downloads_that_stand_still_do_not_keep_the_servers_threads(project, maintainer, monkeypatch):
    monkeypatch.setattr(http, "THREADS", 1)
    monkeypatch.setattr(large_requests, "SECONDS_TO_STALL", 1)
    file = large(1, 2**26)
    attachment = add(project, "bert", with_files("bert", file)).reproducer.attachments.get()
    (browser := Client()).force_login(maintainer)
    cookies = {"sessionid": browser.cookies["sessionid"].value}
    with (
        http_server() as url,
        httpx.Client(base_url=url, cookies=cookies, timeout=20, trust_env=False) as client,
        client.stream("GET", f"/attachments/{attachment.pk}/") as paused,
    ):
        assert (paused.status_code, len(client.get(paused.url).content)) == (200, file.size)


@pytest.mark.slow
def test_a_runner_fetches_a_file_once_and_takes_no_damaged_one(url, project, lookup, tmp_path):
    case, table = lookup
    job = Job.model_construct(id=1, kind="onnx", reproducer=case.reproducer.blob_id)
    (cache := tmp_path / "cache/reproducers").mkdir(parents=True)
    copy = cache / f"file_{table.digest}"

    def fetch(**scope):
        with closing(Api(url, Token.issue(Token.Kind.RUNNER, **scope)[1])) as api:
            return list(fetch_reproducers([job], Entry(cache), api, threading.Event()))

    assert (fetch(), copy.read_bytes()) == ([1], table.read())
    damage(copy)
    assert (fetch(), copy.read_bytes()) == ([1], table.read())
    path_of(table).rename(away := tmp_path / "away")
    assert fetch() == [1]
    copy.unlink()
    assert fetch() == []
    away.rename(path_of(table))
    assert fetch(project=project) == []  # as it holds no job that needs the file
    damage(path_of(table))
    assert (fetch(), [path.name[:4] for path in sorted(cache.iterdir())]) == ([], ["case", "seal"])


@pytest.mark.slow
@pytest.mark.parametrize("where", ["home", "elsewhere"])
def test_a_run_can_read_neither_the_store_nor_its_keys(allclose, repository, tmp_path, where):
    folder = allclose.home / "store" if where == "home" else tmp_path / "shown/store"
    (tmp_path / "shown").mkdir()
    allclose.variables |= {"ALLCLOSE_STORE": str(folder), "ALLCLOSE_S3_SECRET_KEY": "made-up-secret-key"}
    file = folder / name_of(write_lookup(tmp_path / "lookup"))
    repository.commit()
    allclose("project", "add", "p", "--git", repository.path, "--allow-path", tmp_path / "shown")
    assert "lookup: it holds table.bin," in allclose("case", "add", "p", "--issue", 1, "--onnx", tmp_path / "lookup")
    check = f'ls {tmp_path}/shown && ! head -c1 {file} && test -z "$ALLCLOSE_S3_SECRET_KEY" && echo Out of reach'
    allclose("case", "add", "p", "--issue", 1, "--name", "reads", "--command", check, "--expect", "Out of reach")
    allclose("verify", "p", "--revision", "main")
    [issue] = json.loads(allclose("status", "p", "--json"))["issues"]
    assert (file.exists(), [case["runs"][0]["outcome"] for case in issue["cases"]]) == (True, ["pass", "pass"])


@pytest.mark.slow
def test_large_expected_outputs_go_from_the_runner_to_the_store(allclose, repository, tmp_path):
    table = write_lookup(tmp_path / "lookup")
    np.savez(tmp_path / "inputs.npz", rows=np.arange(10_000))
    repository.commit()
    allclose("project", "add", "p", "--git", repository.path)
    reference = ("--inputs", tmp_path / "inputs.npz", "--against", "unoptimized")
    allclose("case", "add", "p", "--issue", 1, "--onnx", tmp_path / "lookup", *reference)
    [outputs] = stored(allclose.home / "store") - {table}
    expected = onnx.load_tensor(allclose.home / "store" / name_of(outputs))
    assert expected.raw_data == (tmp_path / "lookup/table.bin").read_bytes()[: 10 * 10**6]
