import os
import shutil
import subprocess

import pytest

from tests.workers.support import Bench, Repository, wait_until
from workers.confinement import launcher
from workers.protocol import Confinement


@pytest.fixture
def bench(tmp_path, shared_repository):
    """Its programs are confined, and may also use the test's own folder."""
    with Bench(tmp_path / "home", shared_repository.source(), allowed_paths=[str(tmp_path)]) as bench:
        yield bench


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "repository")


@pytest.fixture(scope="session")
def shared_repository(tmp_path_factory):
    repository = Repository(tmp_path_factory.mktemp("shared") / "repository")
    repository.commit({"library.py": "ANSWER = 42\n", "data.txt": "original\n"})
    return repository


@pytest.fixture(params=["namespaces", "landlock"])
def method(request, monkeypatch):
    if problem := launcher.obstacle_to(request.param):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(problem)
    monkeypatch.setattr(launcher, "kernel_confinement", lambda: Confinement(method=request.param))
    return request.param


@pytest.fixture(params=["memory", "redis"])
def broker_url(request):
    return "memory://localhost/" if request.param == "memory" else request.getfixturevalue("redis_url")


@pytest.fixture
def redis_url(tmp_path_factory):
    if not shutil.which("redis-server"):
        pytest.skip("needs redis-server")
    socket = tmp_path_factory.mktemp("redis") / "s"
    command = ["redis-server", "--port", "0", "--unixsocket", socket, "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        wait_until(socket.exists)
        yield f"redis+socket://{socket}"
        server.terminate()
