import pytest

from tests.web.world import Visitor, World


@pytest.fixture
def world(db):
    return World()


@pytest.fixture
def viewer(db):
    return Visitor("viewer")


@pytest.fixture
def triager(db):
    return Visitor("triager")


@pytest.fixture
def maintainer(db):
    return Visitor("maintainer")
