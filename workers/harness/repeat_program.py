"""Stands in for the runner when a run is repeated by hand: starts the reproducer as it does, and prints the figures.

launch.py repeat command|script FILE SECONDS
launch.py repeat onnx FILE SECONDS BACKEND
"""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import zipfile
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory
from typing import IO, Any, NoReturn

from .channel import MARK, SKIP_STATUS, encode
from .summary import figures_line, output_line, summarize, worst_output
from .verdict.conclusion import BASES, FINISHED, conclude

HARNESS = Path(__file__).resolve().parent
LAUNCH = [sys.executable, str(HARNESS / "launch.py")]
MOST_OUTPUTS = 20


def main(kind: str, path: str, seconds: str, backend: str = "") -> None:
    """Exits with 0 only if the reproducer did, and nothing that was measured failed."""
    with NamedTemporaryFile() as record, TemporaryDirectory(dir=Path(path).parent) as folder:
        if kind == "onnx":  # a large model needs its external data beside it
            with zipfile.ZipFile(path) as bundle:
                bundle.extractall(folder)
            path = folder
        start = {"command": _start_command, "script": _start_script, "onnx": _start_model}[kind]
        status = _wait(start(path, record, backend), float(seconds))
        lines = Path(record.name).read_bytes().splitlines(keepends=True)
    marked = lines if kind == "command" else [line.partition(MARK)[2] for line in lines]
    messages = [json.loads(line) for line in marked if line.endswith(b"\n")]
    latest = {key: value for message in messages for key, value in message.items()}
    if kind == "onnx" and status == 0:
        status = latest.get("exited", 0)
    result = latest.get("result", {})
    outputs = result.get("outputs") or [message["assertion"] for message in messages if "assertion" in message]
    if status == 0 and latest.get("has_tests"):  # what failed outside a test was meant to, as the runner has it
        outputs = [each for each in outputs if each["outcome"] == "pass" or "place" in each]
    problem = latest.get("unavailable") or result.get("reason") or latest.get("exception", {}).get("reason")
    if kind == "script" and status is not None:
        _end_script(status, outputs, latest, _foreign_origins(messages))
    print()
    failed = _print_figures(outputs)
    ending = f"Still running after {seconds} s." if status is None else status and f"Exit status {status}."
    foreign = _foreign_origins(messages)
    for line in filter(None, [not failed and problem, ending, *foreign]):
        print(line)
    if not (outputs or problem or ending):
        print("Exit status 0. No assertion was measured.")
    sys.exit(status or int(bool(failed or problem or ending or foreign)))


def _end_script(status: int, asserted: list[dict[str, Any]], latest: dict[str, Any], foreign: list[str]) -> NoReturn:
    """Judges it as the runner and the tracker do. ALLCLOSE_EXCUSED says that the tracker knew it to pass like this."""
    measured, exception = summarize(asserted)[0], latest.get("exception", {})
    ended = "crash" if status > 128 else "skipped" if status == SKIP_STATUS else "error" if status else "pass"
    outcome = measured if measured != "pass" and ended != "crash" else "error" if exception and not status else ended
    fields = conclude({"outcome": outcome, **exception}, latest, len(asserted))
    outcome, basis = fields["outcome"], fields.get("basis")
    is_unproven = outcome == "pass" and (basis == FINISHED or fields.get("missing_provider"))
    if is_unproven and not os.environ.get("ALLCLOSE_EXCUSED"):
        outcome = "skipped"
    print()
    failed = _print_figures(asserted + latest.get("verdict", {}).get("outputs", []))
    rests_on = basis and outcome != "skipped" and f"The verdict rests on {BASES[basis]}."
    problem = not failed and outcome != "pass" and fields.get("reason")
    for line in filter(None, [problem, rests_on, status and f"Exit status {status}.", *foreign]):
        print(line)
    if outcome in ("skipped", "unsupported", "inconclusive") and not foreign:
        sys.exit(SKIP_STATUS)
    sys.exit(int(bool(foreign)) if outcome == "pass" else status or 1)


def _start_command(path: str, record: IO[bytes], _: str) -> subprocess.Popen[bytes]:
    variables = {**os.environ, "ALLCLOSE_RECORD": record.name}
    for name, folder in (("PYTHONPATH", HARNESS / "startup"), ("PATH", HARNESS / "startup/bin")):
        variables[name] = os.pathsep.join(filter(None, [str(folder), variables.get(name)]))
    argv = ["/bin/sh", "-c", Path(path).read_text("utf-8")]
    return subprocess.Popen(argv, env=variables, stdin=subprocess.DEVNULL, start_new_session=True)


def _start_script(path: str, record: IO[bytes], _: str) -> subprocess.Popen[bytes]:
    return _start_harness(["script", path], record, b"")


def _start_model(path: str, record: IO[bytes], backend: str) -> subprocess.Popen[bytes]:
    tolerance = {name: float(os.environ[f"ALLCLOSE_{name.upper()}"]) for name in ("rtol", "atol")}
    options, criteria = (json.loads(os.environ.get(f"ALLCLOSE_{name}") or "{}") for name in ("OPTIONS", "CRITERIA"))
    case = {"path": path, "seed": int(os.environ["ALLCLOSE_SEED"]), "criteria": criteria, **tolerance}
    requests = encode({"fork": True, "options": options}) + encode(case)
    return _start_harness(["onnx", backend, os.environ["ALLCLOSE_DEVICE"]], record, requests)


def _start_harness(arguments: list[str], record: IO[bytes], requests: bytes) -> subprocess.Popen[bytes]:
    reading, writing = os.pipe()
    os.write(writing, requests)
    os.close(writing)
    return subprocess.Popen([*LAUNCH, *arguments], stdin=reading, stdout=record, stderr=1, start_new_session=True)


def _wait(child: subprocess.Popen[bytes], seconds: float) -> int | None:
    """The exit status, 128+N for signal N, or None after a time-out."""
    try:
        status = child.wait(seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:
        with suppress(OSError):
            os.killpg(child.pid, signal.SIGKILL)
    return 128 - status if status < 0 else status


def _print_figures(outputs: list[dict[str, Any]]) -> bool:
    """Whether any failed."""
    failed = [output for output in outputs if output["outcome"] != "pass"]
    for output in (failed or outputs)[:MOST_OUTPUTS]:
        print(f"    {output_line(output)}")
    if worst := worst_output(outputs):
        figures = {"elementwise": worst.get("elementwise", True), **worst["figures"]}
        print(f"{summarize(outputs)[0] if failed else 'Within tolerance'}: {figures_line(figures)}")
    return bool(failed)


def _foreign_origins(messages: list[dict[str, Any]]) -> list[str]:
    own = tuple(os.path.realpath(os.environ[name]) + os.sep for name in ("ALLCLOSE_CHECKOUT", "ALLCLOSE_PREFIX"))
    found = {
        name: path for message in messages for name, path in message.get("origins", ()) if not path.startswith(own)
    }
    return [f"{name} came from {path}, so these are not this revision's figures." for name, path in found.items()]
