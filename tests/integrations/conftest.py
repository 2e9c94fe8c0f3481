import pytest

from tests.integrations.fake import TOKEN, FakeGitHub
from tests.integrations.pulls import Checked
from tests.integrations.support import Linked
from tests.support import BAD, GOOD
from tracker.integrations.github import client, delivery, transport


@pytest.fixture
def github(settings, monkeypatch):
    """A fake GitHub, and an Allclose that waits for hundredths of a second where it would wait for seconds."""
    fake = FakeGitHub()
    settings.GITHUB_API, settings.GITHUB_TOKEN = fake.url, TOKEN
    monkeypatch.setattr(transport, "SECONDS_BETWEEN_WRITES", 0)
    monkeypatch.setattr(client, "SECONDS_BEFORE_REREADING", (0.01, 0.01, 0.01))
    for name in ("SECONDS_TO_LAND", "SECONDS_TO_SHOW", "FIRST_BACKOFF_SECONDS"):
        monkeypatch.setattr(delivery, name, 0.01)
    yield fake
    fake.stop()
    assert fake.mistakes == []


@pytest.fixture
def tracked(github, repository, track):
    repository.commit(BAD)
    return track(github_repository="acme/kernels", mode="close")


@pytest.fixture
def linked(github, tracked):
    return Linked(github, tracked)


@pytest.fixture
def fixed(linked):
    """Closed here, with its message still to send."""
    linked.fix_at_once()
    return linked


@pytest.fixture
def checked(github, repository, track):
    """A project with one passing case, which has opted in and has no pull request yet."""
    repository.commit(GOOD)
    tracked = track(github_repository="acme/kernels", mode="comment", check_pull_requests=True)
    tracked.add()
    checked = Checked(github, tracked)
    assert checked.sync() == ""
    return checked
