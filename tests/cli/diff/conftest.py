import numpy as np
import pytest

from tests.cli.diff.support import WIDTH, network
from tracker.cli import console


@pytest.fixture(autouse=True)
def folder(tmp_path, tmp_path_factory, monkeypatch):
    """The current folder, with a good model and its inputs."""
    (folder := tmp_path / "private folder").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    network("good.onnx")
    np.savez("inputs.npz", x=np.random.default_rng(1).standard_normal((8, WIDTH), np.float32))
    return folder


@pytest.fixture(autouse=True)
def no_database(monkeypatch):
    """`diff` opens none, but an earlier test in this process may have."""
    monkeypatch.setattr(console, "_mask", lambda second: None)
