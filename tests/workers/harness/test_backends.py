import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

from tests.workers.support import floats, write_case
from workers.bundles import pack_case
from workers.harness import backends

ACME = """
from types import SimpleNamespace

def devices():
    return ["cpu"]

def compile(model, device, gain=1):
    return SimpleNamespace(run=lambda arrays: [-array * int(gain) for array in arrays.values()])
"""


@pytest.mark.parametrize(("device", "words"), [("", "Within tolerance"), ("npu", "it has no device npu")])
def test_the_example_in_the_docstring_is_a_whole_backend(tmp_path, device, words):
    harness = shutil.copytree(Path(backends.__file__).parents[1], tmp_path / "harness")
    example = re.search(r"(?m)^    from __future__.*\n(?:(?:    .*)?\n)+", backends.__doc__)[0]
    (harness / "backends/acme.py").write_text(dedent(example))
    (tmp_path / "acme.py").write_text(ACME)
    case = write_case(tmp_path / "case", "Neg", [floats(1, 2)], [floats(-1, -2)])
    (tmp_path / "case.zip").write_bytes(pack_case(case).content)
    terms = {"CHECKOUT": tmp_path, "PREFIX": tmp_path, "SEED": 1, "RTOL": 0, "ATOL": 0, "DEVICE": device}
    variables = os.environ | {f"ALLCLOSE_{name}": str(value) for name, value in terms.items()}
    argv = [sys.executable, harness / "launch.py", "repeat", "onnx", "case.zip", "60", "acme"]
    done = subprocess.run(argv, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert words in done.stdout, done.stdout + done.stderr


def test_a_new_file_is_listed(tmp_path, monkeypatch):
    (tmp_path / "zeta.py").touch()
    monkeypatch.setattr(backends, "__path__", [*backends.__path__, str(tmp_path)])
    names = backends.backend_names()
    assert (names[0], names[-2:], "_module" in names) == ("onnxruntime", ["zeta", "reference"], False)


def session_options(tmp_path, monkeypatch, options):
    """What ONNX Runtime's real session was made with."""
    import onnxruntime

    sessions, make = [], onnxruntime.InferenceSession
    monkeypatch.setattr(onnxruntime, "InferenceSession", lambda *a, **k: sessions.append(make(*a, **k)) or sessions[0])
    case = write_case(tmp_path / "case", "Neg", [floats(1)], [floats(-1)])
    backends.find_backend("onnxruntime")("onnxruntime", "", options).load(case / "model.onnx")
    return sessions[0].get_session_options()


@pytest.mark.parametrize(
    ("value", "level"),
    [("basic", "ENABLE_BASIC"), ("ORT_DISABLE_ALL", "DISABLE_ALL"), ("Disable", "DISABLE_ALL"), ("all", "ENABLE_ALL")],
)
def test_onnxruntime_takes_session_options(tmp_path, monkeypatch, value, level):
    given = {
        "graph_optimization_level": value,
        "intra_op_num_threads": "1",
        "enable_mem_pattern": "false",
        "session.disable_prepacking": "1",
    }
    options = session_options(tmp_path, monkeypatch, given)
    assert options.graph_optimization_level.name == f"ORT_{level}"
    assert (options.intra_op_num_threads, options.enable_mem_pattern) == (1, False)
    assert options.get_session_config_entry("session.disable_prepacking") == "1"


@pytest.mark.parametrize(
    ("backend", "options", "words"),
    [
        ("onnxruntime", {"fp16": "1"}, "no option fp16"),
        ("onnxruntime", {"graph_optimization_level": "9"}, "one of disable, basic, extended"),
        ("onnxruntime", {"intra_op_num_threads": "two"}, "a whole number, not two"),
        ("reference", {"fp16": "1"}, "takes no options"),
    ],
)
def test_an_option_is_never_ignored(backend, options, words):
    with pytest.raises(backends.NoEvidenceError, match=words):
        backends.find_backend(backend)(backend, "", options)


@pytest.mark.slow
def test_the_manuals_entry_point_is_a_whole_backend(bench, tmp_path):
    manual = (Path(__file__).parents[3] / "docs/backends.md").read_text()
    (site := tmp_path / "site/acme_allclose-1.0.dist-info").mkdir(parents=True)
    (site / "METADATA").write_text("Name: acme-allclose\nVersion: 1.0\n")
    (site / "entry_points.txt").write_text("[allclose.backends]\nacme-npu = acme_allclose:Acme\n")
    (site.parent / "acme_allclose.py").write_text(re.search(r"(?s)```python\n(import acme.*?)```", manual)[1])
    (site.parent / "acme.py").write_text(ACME)
    job = bench.job("onnx", pack_case(write_case(tmp_path / "case", "Neg", [floats(1, 2)], [floats(-1, -2)])).content)
    environment = {"backend": "acme-npu", "variables": {"PYTHONPATH": str(site.parent)}}
    assert bench.run(job, **environment)[0].outcome == "pass"
    assert bench.run(job, **environment, options={"gain": "2"})[0].figures.max_abs_diff == 2
    [result] = bench.run(job, **environment, device="npu")
    assert (result.outcome, "no device npu" in result.reason) == ("inconclusive", True)
