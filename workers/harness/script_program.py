"""Runs a Python script as __main__, seeded, and tells the runner of each assertion as it happens."""

from __future__ import annotations

import atexit
import functools
import os
import random
import sys
import threading
import traceback
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from .assertions import Assertions
from .channel import Channel
from .hooks import after_import
from .process import SKIP_STATUS, describe, import_from_checkout, is_skip, versions, wait_for

GPU_FILES = ("/dev/nvidia", "/dev/kfd", "/dev/dri", "/dev/dxg")


def main(path: str = "") -> None:
    """Without a path, it imports torch and then forks for each script that the runner names."""
    channel = Channel()
    import_from_checkout()
    path = path or _fork_on_request(channel)
    seed = int(os.environ["ALLCLOSE_SEED"])
    given = {name: os.environ.get(f"ALLCLOSE_{name.upper()}") for name in ("rtol", "atol")}
    assertions = Assertions(channel, {name: float(value) for name, value in given.items() if value})
    random.seed(seed)
    after_import(
        {
            "numpy.random": lambda module: _seed_numpy(module, seed),
            "torch": lambda module: module.manual_seed(seed),
            **assertions.actions(),
        }
    )
    _watch_threads(channel)
    atexit.register(lambda: channel.send(versions=versions()))
    source = Path(path).read_bytes()
    script = sys.modules["__main__"] = ModuleType("__main__")
    script.__file__ = path
    sys.argv = [path]
    channel.send(started=True)
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(script))
    except SystemExit:
        raise
    except BaseException as error:
        _print_without_our_frames(error)
        channel.send(exception=describe(error))
        sys.exit(SKIP_STATUS if is_skip(error) else 1)


def _fork_on_request(channel: Channel) -> str:
    """Returns only in a fork, which then runs and ends as any interpreter does."""
    import_module("torch")
    if any(os.path.realpath(file).startswith(GPU_FILES) for file in Path("/proc/self/fd").iterdir()):
        os._exit(1)  # something has started the driver, so no fork could use the device
    channel.send(ready=True)
    for request in iter(channel.receive, None):
        script = os.fork()
        if script == 0:
            os.setpgid(0, 0)
            os.environ.update(request["variables"])
            return str(request["path"])
        channel.send(exited=wait_for(script))
    os._exit(0)


def _seed_numpy(module: Any, seed: int) -> None:
    module.seed(seed % 2**32)
    original, seeds = module.default_rng, module.SeedSequence(seed % 2**64)

    @functools.wraps(original)
    def default_rng(seed: Any = None) -> Any:
        return original(seeds.spawn(1)[0] if seed is None else seed)

    module.default_rng = default_rng


def _watch_threads(channel: Channel) -> None:
    """An exception that ends a thread leaves the exit status at 0."""
    print_it = threading.excepthook

    def report(failure: Any) -> None:
        if failure.exc_type is not SystemExit:
            channel.send(exception=describe(failure.exc_value))
        print_it(failure)

    threading.excepthook = report


def _print_without_our_frames(error: BaseException) -> None:
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if Path(frame.filename).parent != Path(__file__).parent]
    os.write(2, "".join(report.format()).encode(errors="backslashreplace"))
