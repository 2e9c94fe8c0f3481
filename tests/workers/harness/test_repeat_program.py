import os
import subprocess
import sys

import pytest

from workers.execution.workspace import HARNESS

CAUGHT = "import numpy as np\ntry: np.testing.assert_allclose([1, np.nan], [1, 2])\nexcept AssertionError: pass"
EMPTY_ZIP = "PK\x05\x06" + 18 * "\0"
PRINTS = "import colorsys, numpy as np\nprint(np.allclose(colorsys.rgb_to_hsv(0, 0, 0), [0, 0, 1]))"


@pytest.mark.parametrize(
    ("kind", "code", "seconds", "status", "words"),
    [
        ("command", "true", "60", 0, "No assertion was measured"),
        ("command", "sleep 60", "0.1", 1, "Still running after 0.1 s"),
        ("command", "kill -SEGV $$", "60", 139, "Exit status 139"),
        ("script", CAUGHT, "60", 1, "1 NaN"),
        ("script", "import wave", "60", 1, "not this revision's figures"),
        ("script", "print(1)", "60", 77, "The script checked nothing"),
        ("script", PRINTS, "60", 1, "max abs diff 1"),
        ("onnx", EMPTY_ZIP, "60", 1, "The absent backend did not load"),
    ],
)
@pytest.mark.slow
def test_how_a_repeated_run_ends_is_told(tmp_path, kind, code, seconds, status, words):
    (tmp_path / "repro").write_text(code)
    terms = {
        "CHECKOUT": tmp_path,
        "PREFIX": tmp_path,
        "PACKAGES": "wave",
        "SEED": 1,
        "RTOL": 0,
        "ATOL": 0,
        "DEVICE": "",
    }
    variables = os.environ | {f"ALLCLOSE_{name}": str(value) for name, value in terms.items()}
    argv = [sys.executable, HARNESS / "launch.py", "repeat", kind, "repro", seconds, "absent"]
    done = subprocess.run(argv, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert (done.returncode, words in done.stdout) == (status, True), done.stdout + done.stderr
