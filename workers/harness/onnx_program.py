"""Runs ONNX cases for the runner. The parent only imports the backend, and its forks, the workers, use the device.

runner: {"fork", "options"}              worker: {"ready": versions, …} or {"unavailable": reason}
runner: {"path", "rtol", "atol", …}      worker: {"result": fields of a Result}, once it has run and judged a case
runner: {"model", "inputs", "outputs"}   worker: {"result": an outcome}, once it has only run a model; see `exchange`
runner: {"retire"}                       parent: {"exited": status}, which also follows a crash

A request may name the next one as `then`. The worker starts on that while the runner deals with the result, which for a
small model takes a quarter as long as running it. The next result and its output still wait until they are asked for.
"""

from __future__ import annotations

import os
import random
import traceback
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from .backends import Backend, NoEvidenceError, Options, find_backend
from .channel import Channel, describe_error, is_skip, wait_for
from .exchange import read_values, write_values
from .held_output import HeldOutput
from .imports import import_from_checkout, loaded_origins, loaded_versions
from .onnx_case import Case
from .tensors import UnreadableError, declared_outputs, mapped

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
                _serve(channel, backend_class, name, device, request["options"])
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(0)
        channel.send(exited=wait_for(worker))


def _serve(channel: Channel, backend_class: type[Backend], name: str, device: str, options: Options) -> None:
    try:
        backend = backend_class(name, device, options)
    except Exception as error:
        _give_up(channel, name, error)
        return
    about = {
        "device": backend.device,
        "can_skip_optimizer": backend.can_skip_optimizer,
        "as_python": backend.as_python(),
    }
    channel.send(ready=loaded_versions(name.partition(".")[0]), backend=about, origins=loaded_origins())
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


class _FailedError(Exception):
    """The model did not run. Its argument is the result."""


def _result(backend: Backend, request: dict[str, Any]) -> dict[str, Any]:
    backend.optimize = request.get("optimize", True)
    if not (backend.optimize or backend.can_skip_optimizer):
        return {"outcome": "skipped", "reason": "The backend's optimisations cannot be turned off."}
    seed = request.get("seed", 0)
    os.environ["ALLCLOSE_SEED"] = str(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)
    try:
        return _judge(backend, request) if "path" in request else _evaluate(backend, request)
    except _FailedError as error:
        return dict(error.args[0])
    except Exception as error:
        traceback.print_exc()
        return {"outcome": "inconclusive", "reason": f"The harness failed: {describe_error(error)['reason']}"}


def _judge(backend: Backend, request: dict[str, Any]) -> dict[str, Any]:
    case = Case(request["path"])
    with case.model_file() as model:
        results = _run(backend, model, [inputs for _, inputs, _ in case.data_sets])
    return case.judge(results, request["rtol"], request["atol"], request["criteria"])


def _evaluate(backend: Backend, request: dict[str, Any]) -> dict[str, Any]:
    model = Path(request["model"])
    with warnings.catch_warnings(record=True) as caught, np.errstate(over="ignore", under="ignore"):
        warnings.simplefilter("always", RuntimeWarning)
        [values] = _run(backend, model, [read_values(request["inputs"])])
    declared = declared_outputs(mapped(model))
    if len(values) != len(declared):
        return {"outcome": "shape", "reason": f"The model has {len(declared)} outputs, but gave {len(values)}."}
    try:
        write_values(request["outputs"], {name: value for (name, _), value in zip(declared, values)}, dict(declared))
    except UnreadableError as error:
        return {"outcome": "unsupported", **describe_error(error)}
    return {"outcome": "pass", "warned": any(each.category is RuntimeWarning for each in caught)}


def _run(backend: Backend, model: Path, data_sets: list[dict[str, Any]]) -> list[list[Any]]:
    run = None
    try:
        run = backend.load(model)
        return [run(inputs) for inputs in data_sets]
    except NoEvidenceError as error:
        raise _FailedError({"outcome": "inconclusive", "reason": str(error)}) from None
    except BaseException as error:
        traceback.print_exc()
        unsupported = isinstance(error, UnreadableError) or is_skip(error) or backend.is_unsupported(error)
        failure = describe_error(error)
        if run is None and not unsupported:
            failure["reason"] = f"The model did not load: {failure['reason']}"
        raise _FailedError({"outcome": "unsupported" if unsupported else "error", **failure}) from None


def _give_up(channel: Channel, name: str, error: Exception) -> None:
    traceback.print_exc()
    reason = str(error) if isinstance(error, NoEvidenceError) else describe_error(error)["reason"]
    is_missing = isinstance(error, ModuleNotFoundError)
    channel.send(unavailable=f"The {name} backend did not load: {reason}", missing=is_missing)
