import gc

import pytest
from django.template import Engine
from django.template.loaders.filesystem import Loader

from tests.web.world import wrong
from tracker.service.warming import warm_up


@pytest.fixture
def cold():
    for loader in Engine.get_default().template_loaders:
        loader.reset()
    thresholds = gc.get_threshold()
    yield
    gc.unfreeze()
    gc.set_threshold(*thresholds)


def test_the_first_pages_of_a_warm_server_read_no_template(world, maintainer, cold, monkeypatch):
    issue = world.case("dense", wrong()).issue
    warm_up()
    read, get_contents = [], Loader.get_contents
    monkeypatch.setattr(Loader, "get_contents", lambda *call: read.append(call[1].name) or get_contents(*call))
    for address in ("/", issue.get_absolute_url()):
        maintainer.read(address)
    assert read == []
