import pytest

from tests.workers.support import Bench, Repository


@pytest.fixture
def bench(tmp_path, shared_repository):
    with Bench(tmp_path / "home", shared_repository.source()) as bench:
        yield bench


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "repository")


@pytest.fixture(scope="session")
def shared_repository(tmp_path_factory):
    repository = Repository(tmp_path_factory.mktemp("shared") / "repository")
    repository.commit({"library.py": "ANSWER = 42\n", "data.txt": "original\n"})
    return repository
