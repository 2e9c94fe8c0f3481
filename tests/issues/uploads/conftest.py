import pytest

from tests.web.world import World
from tracker.issues.uploads.ci import NUMBER_VARIABLES


@pytest.fixture
def world(db):
    return World()


@pytest.fixture(autouse=True)
def outside_ci(monkeypatch):
    """These tests may themselves run in a pull request's build."""
    others = "CHANGE_ID CHANGE_TARGET CHANGE_FORK gitlabMergeRequestId JENKINS_HOME GITHUB_REF GITHUB_EVENT_PATH"
    for name in (*NUMBER_VARIABLES, *others.split()):
        monkeypatch.delenv(name, raising=False)
