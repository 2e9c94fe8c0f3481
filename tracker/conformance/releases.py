"""Gets the conformance tests out of an onnx release."""

import json
import re
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from packaging.version import Version
from uv import find_uv_bin

from tracker.errors import UserError
from workers.variables import trusted_variables

DEFAULT_TOLERANCES = {"rtol": 1e-3, "atol": 1e-7}  # those of ONNX's own runner
TIMEOUT_SECONDS = 600
_DATA = "onnx/backend/test/data"


def write_cases(version: Version, scratch: Path) -> Path:
    """Write one folder per test, and return the folder in `scratch` that holds them."""
    installed = metadata.distribution("onnx")
    is_installed = version == Version(installed.version)
    packages = Path(str(installed.locate_file(""))) if is_installed else _fetch(version, scratch)
    cases = scratch / "cases"
    cases.mkdir()
    for model in (packages / _DATA).glob("*/*/model.onnx"):
        folder = cases / model.parent.name
        if not folder.exists():
            (shutil.copytree if is_installed else shutil.move)(model.parent, folder)
            settings = folder / "data.json"
            own = json.loads(settings.read_text()) if settings.exists() else {}
            settings.unlink(missing_ok=True)  # it may be a hard link into uv's cache
            settings.write_text(json.dumps(DEFAULT_TOLERANCES | own))
    if not (packages / _DATA / "node").is_dir():
        script = Path(__file__).with_name("generate.py")
        command = [sys.executable, "-P", "-W", "ignore", str(script), str(cases)]
        variables = {} if is_installed else {"PYTHONPATH": str(packages)}
        _run(command, scratch, f"onnx {version} could not generate its conformance tests", variables)
    return cases


def _fetch(version: Version, scratch: Path) -> Path:
    packages = scratch / "packages"
    command = [find_uv_bin(), "pip", "install", "--quiet", "--color=never", "--only-binary=:all:"]
    command += ["--python", sys.executable, "--target", str(packages), f"onnx=={version}"]
    if version < Version("1.20"):
        # These wheels hold the data and are only unpacked, so any one will do, whether or not it runs here.
        python = "3.11" if version >= Version("1.13") else "3.7"
        command += ["--no-deps", "--python-version", python, "--python-platform", "x86_64-manylinux_2_28"]
    _run(command, scratch, f"Could not fetch onnx {version}", {})
    return packages


def _run(command: list[str], folder: Path, failure: str, variables: dict[str, str]) -> None:
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            env=trusted_variables() | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise UserError(f"{failure} within {TIMEOUT_SECONDS} seconds.") from None
    if done.returncode:
        raise UserError(f"{failure}: {_cause(done.stderr) or f'exit status {done.returncode}'}")


def _cause(output: str) -> str:
    """The last line of a traceback, or all of uv's wrapped message but its hints, as one line."""
    if "Traceback" in output:
        return output.strip().splitlines()[-1]
    return " ".join(re.sub(r"[^ -~]|error:", " ", output.partition("hint:")[0]).split())[:400]
