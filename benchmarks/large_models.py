"""The peak memory of each step in the life of a large model.

    python -m benchmarks.large_models [--megabytes 3000] [--single-file] [--s3]

`serve` includes the runner that fetches the model, but not the process in which ONNX Runtime runs it. `--s3` needs
SeaweedFS's `weed`. It takes up to seven times the model's size in TMPDIR. Exits 1 if a step needs 500 MB.
"""

import argparse
import hashlib
import os
import re
import shutil
import subprocess
import sys
import time
import zipfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

from tests.repository import Repository
from tests.servers import S3, free_port, wait_until
from tests.store.lookup import write_lookup
from tests.team import ALLCLOSE, Service

MOST_MEGABYTES = 500


class Trial:
    def __init__(self, root: Path, variables: dict[str, str], copy_seconds: float) -> None:
        self.root, self.copy_seconds, self.peaks = root, copy_seconds, []
        self.variables = {**os.environ, "ORT_DISABLE_TELEMETRY": "1", "ALLCLOSE_HOME": str(root / "home"), **variables}

    def output(self, *arguments: object) -> str:
        return subprocess.check_output([*ALLCLOSE, *map(str, arguments)], env=self.variables, text=True).strip()

    def command(self, label: str, *arguments: object, **variables: str) -> None:
        started, command = time.monotonic(), [*ALLCLOSE, *map(str, arguments)]
        process = subprocess.Popen(command, env=self.variables | variables, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, label
        self._report(label, usage.ru_maxrss, started)

    @contextmanager
    def serving(self, label: str, token: str) -> Iterator[httpx.Client]:
        started, port = time.monotonic(), free_port()
        server = Service(["serve", "--port", str(port)], self.variables, self.root / "serve.log")
        url, headers = f"http://127.0.0.1:{port}/api/v1", {"Authorization": f"Bearer {token}"}
        try:
            with httpx.Client(base_url=url, headers=headers, timeout=None, trust_env=False) as api:
                wait_until(lambda: _answers(api))
                yield api
            status = Path(f"/proc/{server.process.pid}/status").read_text()
            self._report(label, int(re.search(r"VmHWM:\s*(\d+)", status)[1]), started)
        finally:
            server.stop()

    def _report(self, label: str, kibibytes: int, started: float) -> None:
        self.peaks.append(megabytes := kibibytes * 1024 / 1e6)
        seconds = time.monotonic() - started
        print(f"{label:<24} {megabytes:5.0f} MB {seconds:6.1f} s {seconds / self.copy_seconds:5.1f} times", flush=True)


def _answers(api: httpx.Client) -> bool:
    with suppress(httpx.TransportError):
        return api.get("projects").is_success
    return False


def seconds_to_hash_and_copy(source: Path, copy: Path) -> float:
    started, checksum = time.monotonic(), hashlib.sha256()
    with source.open("rb") as reading, copy.open("wb") as writing:
        while chunk := reading.read(2**20):
            checksum.update(chunk)
            writing.write(chunk)
        os.fsync(writing)
    copy.unlink()
    return time.monotonic() - started


def measure(trial: Trial, case: Path, digest: str) -> None:
    Repository(trial.root / "repository").commit()
    trial.output("project", "add", "p", "--git", trial.root / "repository")
    trial.output("person", "add", "ada", "--role", "maintainer")
    token = trial.output("token", "add", "benchmark", "--person", "ada")
    trial.command("case add", "case", "add", "p", "--issue", 1, "--onnx", case)
    shutil.rmtree(case)
    with trial.serving("serve: fetch and run", token) as api:
        runs = wait_until(lambda: api.get("cases/1/runs").json()["items"], seconds=1800)
        assert runs[0]["outcome"] == "pass", runs[0]
    downloaded = trial.root / "case.zip"
    with (
        trial.serving("serve: download", token) as api,
        api.stream("GET", "cases/1/reproducer") as response,
        downloaded.open("wb") as file,
    ):
        file.writelines(response.raise_for_status().iter_raw())
    trial.output("project", "delete", "p", "--confirm", "p")  # so that the store lacks what is uploaded
    trial.output("project", "add", "p", "--git", trial.root / "repository")
    trial.output("case", "add", "p", "--issue", 1, "--name", "lookup", "--command", "true")
    with trial.serving("serve: upload", token) as api, downloaded.open("rb") as file:
        api.post("cases/2/reproducer?kind=onnx", files={"file": file}).raise_for_status()
    downloaded.unlink()
    trial.command("backup", "backup", trial.root / "backup.zip")
    assert f"store/{digest[:2]}/{digest}" in zipfile.ZipFile(trial.root / "backup.zip").namelist()
    trial.command("restore", "restore", trial.root / "backup.zip", ALLCLOSE_HOME=str(trial.root / "restored"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=3000)
    parser.add_argument("--single-file", action="store_true", help="No external data, so at most 2,000 megabytes.")
    parser.add_argument("--s3", action="store_true")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch, ExitStack() as stack:
        root, case = Path(scratch), Path(scratch, "lookup")
        with ProcessPoolExecutor(1) as apart:  # since a command's peak would start from this process's
            digest = apart.submit(write_lookup, case, options.megabytes, not options.single_file).result()
        largest = case / ("model.onnx" if options.single_file else "table.bin")
        baseline = seconds_to_hash_and_copy(largest, root / "copy")
        print(f"Hashing and copying {options.megabytes:,} MB takes {baseline:.1f} s.")
        trial = Trial(root, stack.enter_context(S3()).variables if options.s3 else {}, baseline)
        measure(trial, case, digest)
    return max(trial.peaks) >= MOST_MEGABYTES


if __name__ == "__main__":
    sys.exit(main())
