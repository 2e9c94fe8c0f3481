import pytest

from tests.investigations.runtimes.support import model_case
from tests.web.world import World
from tracker.investigations.runtimes.following import follow


@pytest.fixture
def world(db):
    return World()


@pytest.fixture
def other(db):
    return World("other")


@pytest.fixture
def following(world, other):
    return follow(world.project, other.project, 3)


@pytest.fixture
def case(world, following):
    return model_case(world.project)
