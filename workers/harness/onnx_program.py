"""Runs ONNX cases for the runner. The parent only imports the backend, and its forks, the workers, use the device.

runner: {"fork"}                      worker: {"ready": versions} or {"unavailable": reason}
runner: {"path", "rtol", "atol", …}   worker: {"result": fields of a Result}, any number of times
runner: {"retire"}                    parent: {"exited": status}, which also follows a crash

A request may name the next one as `then`. The worker starts on that while the runner deals with the result, which for a
small model takes a quarter as long as running it. The next result and its output still wait until they are asked for.
"""

from __future__ import annotations

import os
import random
import tempfile
import traceback
from pathlib import Path
from typing import Any

import numpy as np

from .backends import Backend, NoEvidenceError, find_backend
from .channel import Channel, describe_error, is_skip, wait_for
from .held_output import HeldOutput
from .imports import import_from_checkout, loaded_origins, loaded_versions
from .onnx_case import Case
from .tensors import UnreadableError

RETIRING = ("error", "inconclusive")  # the runner asks no more of a worker after these outcomes


def main(name: str, device: str) -> None:
    channel = Channel()
    import_from_checkout()
    try:
        backend_class = find_backend(name)
    except Exception as error:
        _give_up(channel, name, error)
        return
    for request in iter(channel.receive, None):
        if "fork" not in request:
            continue  # meant for a worker that has died since
        worker = os.fork()
        if worker == 0:
            try:
                _serve(channel, backend_class, name, device)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(0)
        channel.send(exited=wait_for(worker))


def _serve(channel: Channel, backend_class: type[Backend], name: str, device: str) -> None:
    try:
        backend = backend_class(name, device, {})
    except Exception as error:
        _give_up(channel, name, error)
        return
    channel.send(ready=loaded_versions(name.partition(".")[0]), origins=loaded_origins())
    held, ahead = HeldOutput(), None
    for request in iter(channel.receive, None):
        if "retire" in request:
            return
        then = request.pop("then", None)
        if request == ahead:
            held.release()
        else:
            result = _result(backend, request)
        channel.send(result=result, origins=loaded_origins(libraries=False))
        ahead = then if held.is_possible and result["outcome"] not in RETIRING else None
        if ahead:
            with held.holding():
                result = _result(backend, ahead)


def _result(backend: Backend, request: dict[str, Any]) -> dict[str, Any]:
    try:
        return _run(backend, **request)
    except Exception as error:
        traceback.print_exc()
        return {"outcome": "inconclusive", "reason": f"The harness failed: {describe_error(error)['reason']}"}


def _run(backend: Backend, path: str, rtol: float, atol: float, seed: int, optimize: bool = True) -> dict[str, Any]:
    if not (optimize or backend.can_skip_optimizer):
        return {"outcome": "skipped", "reason": "The backend's optimisations cannot be turned off."}
    backend.optimize = optimize
    case = Case(path)
    os.environ["ALLCLOSE_SEED"] = str(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)
    run = None
    try:
        with tempfile.NamedTemporaryFile(suffix=".onnx") as model:
            Path(model.name).write_bytes(case.model)
            run = backend.load(Path(model.name))
            results = [run(inputs) for _, inputs, _ in case.data_sets]
    except NoEvidenceError as error:
        return {"outcome": "inconclusive", "reason": str(error)}
    except BaseException as error:
        traceback.print_exc()
        unsupported = isinstance(error, UnreadableError) or is_skip(error) or backend.is_unsupported(error)
        failure = describe_error(error)
        if run is None and not unsupported:
            failure["reason"] = f"The model did not load: {failure['reason']}"
        return {"outcome": "unsupported" if unsupported else "error", **failure}
    return case.judge(results, rtol, atol)


def _give_up(channel: Channel, name: str, error: Exception) -> None:
    traceback.print_exc()
    reason = str(error) if isinstance(error, NoEvidenceError) else describe_error(error)["reason"]
    channel.send(unavailable=f"The {name} backend did not load: {reason}")
