import os
from pathlib import Path

import pytest

from tests.cli.diff.support import diff, network
from tracker.cli.diff.report import OPENING, choose_path

SECRET, KEY = "made-up-secret-1", "made-up-key-2"
LEAKY_BACKEND = """
import os

class prepare:
    def __init__(self, model, device):
        raise RuntimeError(f"{os.environ['LICENCE']} {os.environ['HUB_TOKEN']} in {__file__}, at /block.0/dense")
"""


def test_only_a_report_is_written_over():
    Path("good-diff.html").write_text("<!doctype html>mine")
    Path("good-diff-2.html").symlink_to("nowhere")
    os.mkfifo("good-diff-3.html")
    Path("good-diff-4.html").write_text(OPENING)
    assert choose_path(None, Path("models/good.onnx")) == Path("good-diff-4.html")
    assert choose_path("good-diff-4.html", Path("good.onnx")) == Path("good-diff-4.html")
    assert choose_path("", Path("good.onnx")) is None


@pytest.mark.slow
def test_nothing_shows_a_secret_or_a_folder_that_was_not_typed(folder, tmp_path, monkeypatch):
    (modules := tmp_path / "hidden-modules").mkdir()
    (modules / "leaky.py").write_text(LEAKY_BACKEND)
    monkeypatch.setenv("PYTHONPATH", str(modules))
    settings = ("--secret", f"LICENCE={SECRET}", "--set", f"HUB_TOKEN={KEY}", "--backend", "leaky")
    ended = diff("good.onnx", "--against", "backend:onnxruntime", *settings, "--reduce", "bug")
    assert "$LICENCE $HUB_TOKEN in leaky.py, at /block.0/dense" in ended.output and "--secret LICENCE" in ended.output
    files = [Path("good-diff.html"), *Path("bug").glob("*.*")]
    assert len(files) == 5
    for text in (ended.output, ended.errors, *(file.read_text(errors="replace") for file in files)):
        assert not [each for each in (SECRET, KEY, str(tmp_path), folder.name, modules.name) if each in text]


@pytest.mark.slow
def test_names_cannot_command_the_terminal():
    prefix = "\x1b[2J\n\u202e"
    network("good.onnx", prefix=prefix)
    output = diff(network("bad.onnx", wrong=f"{prefix}.1/act", prefix=prefix), "--against", "good.onnx").output
    assert "Softsign  [2J .1/act" in output and "\x1b" not in output
