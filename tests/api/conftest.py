import pytest

from tests.api.world import World


@pytest.fixture
def world(db, repository):
    return World(repository)
