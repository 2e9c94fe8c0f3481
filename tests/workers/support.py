"""A stand-in for the tracker's routes, with a real runner in front of it."""

import hashlib
import io
import itertools
import json
import secrets
import subprocess
import time
import zipfile
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import parse_qs, urlsplit

import numpy as np
import onnx
import psutil
from onnx import helper, numpy_helper

from workers.client.runner import Runner
from workers.protocol import (
    PIECE_BYTES,
    Batch,
    Environment,
    Heartbeat,
    Job,
    PieceQuery,
    Progress,
    ReproducerQuery,
    Source,
)

TOKEN = "a-runner-token-for-tests"


class Bench:
    def __init__(self, home, source, **environment):
        self.home, self.source, self.environment = home, source, environment
        self.batches, self.contents, self.progress, self.fetched = deque(), {}, [], []
        self.references = {}  # by job: what was sent, and its origin
        self.refusals = deque()  # statuses for the next progress calls; None drops the connection
        self.heartbeats, self.environments = [], {"p/local": 1}
        self._ids, self._runners = itertools.count(1), []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (_Handler,), {"bench": self}))
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.runner = self.new_runner()

    def __enter__(self):
        Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        for runner in self._runners:
            runner.stop()
        self._server.shutdown()
        self._server.server_close()

    def new_runner(self, **options):
        self._runners.append(Runner(self.url, TOKEN, self.home, "bench", **options))
        return self._runners[-1]

    def job(self, kind, content, **fields):
        content = content.encode() if isinstance(content, str) else content
        digest = hashlib.sha256(content).hexdigest()
        self.contents[digest] = content
        defaults = {"rtol": None, "atol": None, "timeout": 60, "seed": 1, "fresh": False}
        return Job(id=next(self._ids), kind=kind, reproducer=digest, **defaults | fields)

    def model_job(self, bundle, **fields):
        """With the bundle's large files."""
        for file in bundle.files.values():
            with file.open() as stream:
                self.contents[file.digest] = stream.read()
        return self.job("onnx", bundle.content, **fields)

    def queue(self, *jobs, source=None, lease_seconds=60, control=False, **environment):
        batch = Batch(
            lease=str(next(self._ids)),
            lease_seconds=lease_seconds,
            source=source or self.source,
            environment=Environment(**{"name": "local", "backend": "onnxruntime"} | self.environment | environment),
            jobs=jobs,
            control=control,
        )
        self.batches.append(batch)

    def run(self, *jobs, **options):
        self.queue(*jobs, **options)
        self.runner.work(1)
        return [self.results[job.id] for job in jobs]

    def command(self, line, **options):
        return self.run(self.job("command", line), **options)[0]

    def work_in_thread(self, runner=None):
        thread = Thread(target=(runner or self.runner).work, args=[1], daemon=True)
        thread.start()
        return thread

    @property
    def results(self):
        return {result.job: result for progress in self.progress for result in progress.results}

    @property
    def builds(self):
        return [progress.build for progress in self.progress if progress.build]

    def is_at_stage(self, stage):
        return any(build.stage == stage for progress in self.progress for build in progress.building)

    def answer(self, route, body):
        if route == "/api/runner/heartbeat":
            self.heartbeats.append(heartbeat := Heartbeat.model_validate_json(body))
            if unknown := set(heartbeat.environments) - set(self.environments):
                return 404, json.dumps({"detail": f"There is no environment {min(unknown)!r}."}).encode()
            ids = {name: self.environments[name] for name in heartbeat.environments}
            return 200, json.dumps({"environments": ids}).encode()
        if route == "/api/runner/claim":
            try:
                return 200, self.batches.popleft().model_dump_json().encode()
            except IndexError:
                return 204, b""
        if route == "/api/runner/reproducers":
            digests = ReproducerQuery.model_validate_json(body).digests
            self.fetched += digests
            return 200, zipped({digest: self.contents[digest] for digest in digests if digest in self.contents})
        if route == "/api/runner/piece":
            query = PieceQuery.model_validate_json(body)
            return 200, self.contents.get(query.digest, b"")[query.start :][:PIECE_BYTES]
        if "/references/" in route:
            address = urlsplit(route)
            self.references[int(address.path.rpartition("/")[2])] = body, parse_qs(address.query)["origin"][0]
            return 204, b""
        if self.refusals:
            return self.refusals.popleft(), b""
        self.progress.append(Progress.model_validate_json(body))
        return 204, b""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        allowed = self.headers["Authorization"] == f"Bearer {TOKEN}"
        status, content = self.bench.answer(self.path, body) if allowed else (401, b"")
        if status:
            self.send_response(status)
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *_):
        pass


class Sleeper:
    """A command that waits, and is found by its words, since process ids differ inside a namespace."""

    def __init__(self):
        self.argv = ["sleep", f"600.{secrets.randbits(40)}"]

    def __str__(self):
        return " ".join(self.argv)

    def count(self):
        return sum(process.info["cmdline"] == self.argv for process in psutil.process_iter(["cmdline"]))


class Repository:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        self.git("init", "--initial-branch=main")

    def git(self, *arguments):
        settings = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "protocol.file.allow=always"]
        done = subprocess.run(["git", *settings, *arguments], cwd=self.folder, capture_output=True, check=True)
        return done.stdout.decode().strip()

    def commit(self, files, build=""):
        for name, text in files.items():
            (self.folder / name).write_text(text)
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message=Change")
        return self.source(build)

    def source(self, build=""):
        revision = self.git("rev-parse", "HEAD")
        return Source(kind="git", location=str(self.folder), revision=revision, ref="main", build_command=build)


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def write_case(folder, operator, inputs, outputs, opset=17, ir_version=8, initializers=None, **attributes):
    """A one-node model. Values are arrays, or lists of them for sequences; initializers are listed as inputs too."""

    def declare(name, value):
        sequence = isinstance(value, list)
        element_type = helper.np_dtype_to_tensor_dtype((value[0] if sequence else value).dtype)
        make = helper.make_tensor_sequence_value_info if sequence else helper.make_tensor_value_info
        return make(name, element_type, None)

    constants = initializers or {}
    given = constants | {f"x{index}": value for index, value in enumerate(inputs)}
    wanted = {f"y{index}": value for index, value in enumerate(outputs)}
    graph = helper.make_graph(
        [helper.make_node(operator, given, wanted, **attributes)],
        folder.name,
        [declare(*item) for item in given.items()],
        [declare(*item) for item in wanted.items()],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    write_data_set(folder / "test_data_set_0", inputs, outputs)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=ir_version)
    onnx.save(model, folder / "model.onnx")
    return folder


def write_data_set(folder, inputs, outputs):
    folder.mkdir(parents=True)
    for role, values in (("input", inputs), ("output", outputs)):
        for index, value in enumerate(values):
            proto = numpy_helper.from_list(value) if isinstance(value, list) else numpy_helper.from_array(value)
            (folder / f"{role}_{index}.pb").write_bytes(proto.SerializeToString())


def floats(*values):
    return np.array(values, np.float32)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
