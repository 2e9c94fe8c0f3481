import pytest

from tests.integrations.conftest import github
from tests.jobs.test_release_list import indexes
from tests.releases.support import Package
from tracker.jobs.sources import pypi

__all__ = ["github", "indexes"]


@pytest.fixture
def package(transactional_db, indexes, monkeypatch):
    # uv is asked about this Python alone, which takes a tenth of the time. These wheels suit any.
    monkeypatch.setattr(pypi, "releases", lambda name, pre_releases=False: pypi._list(name, [[]], pre_releases))
    return Package(indexes)
