"""Both sides of a comparison on this machine, with no tracker and no project."""

import signal
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Lock, current_thread, main_thread

from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from workers.builds.installed import NO_SOURCE
from workers.builds.recipe import BuildRequest
from workers.bundles import read_graph
from workers.confinement.launcher import Launcher
from workers.experiments.evaluating import make_side
from workers.experiments.runtimes import Runtime, Runtimes, package_of
from workers.layers.storage import tensors_of
from workers.machine.cache import Cache
from workers.machine.interpreters import find_interpreter
from workers.machine.limits import Limits, cache_budget
from workers.protocol import Against, Environment, Source
from workers.shared.errors import InconclusiveError
from workers.shared.sides import Side
from workers.shared.variables import secrets_mask


@contextmanager
def open_sides(
    environment: Environment,
    against: Against,
    model: Path,
    reference_model: Path | None,
    home: Path,
    progress: Callable[[str], None] = lambda _: None,
    timeout: float = 3600,
    revision: str = "",
) -> Iterator[tuple[Side, Side, Path]]:
    """Gives the subject, the reference, and the one folder in which both can read other models than their own.

    What has to be installed is kept in `home`. `timeout` is for each run. A `revision` is a release on PyPI, which
    takes the place of the installed runtime. Raises InconclusiveError and BundleError.
    """
    cancelled, home = Event(), home.resolve()
    source = _release(environment, revision) if revision else NO_SOURCE
    if revision:
        progress(f"Getting {source.location} {revision}")
    if against.kind == "revision":
        against = against.model_copy(update={"source": _release(environment, against.name)})
        progress(f"Getting {package_of(environment.backend)} {against.name}")
    launcher = Launcher(environment, find_interpreter(environment.python), home, secrets_mask(environment), cancelled)
    cache, limits = Cache(home / "cache", cache_budget()), Limits.for_reproducers()
    models = [model.absolute(), (reference_model or model).absolute()]
    reads = [file for each in set(models) for file in _files_of(each)]
    with ExitStack() as stack:
        stack.enter_context(_set_by_ctrl_c(cancelled))
        store = stack.enter_context(cache.use("comparisons", cancelled)).folder
        scratch = Path(stack.enter_context(TemporaryDirectory(dir=store)))

        def side(model: Path, runtime: Runtime) -> Side:
            return make_side(model, runtime.about, partial(runtime.evaluate, seconds=timeout), scratch, Lock())

        request = BuildRequest(source, launcher, cache)
        # One for each side, so that they start at once and can run at once.
        first, second = (stack.enter_context(Runtimes(request, store, scratch, limits, reads)) for _ in models)
        threads = stack.enter_context(ThreadPoolExecutor())
        stack.callback(cancelled.set)
        starting = threads.submit(first.subject), threads.submit(second.reference, against)
        yield side(models[0], starting[0].result()), side(models[1], starting[1].result()), scratch


@contextmanager
def _set_by_ctrl_c(cancelled: Event) -> Iterator[None]:
    """Or a caller that runs one side in a thread would wait for that run to end."""

    def interrupt(*_: object) -> None:
        cancelled.set()
        raise KeyboardInterrupt

    if current_thread() is not main_thread() or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def _release(environment: Environment, version: str) -> Source:
    if not (package := package_of(environment.backend)):
        raise InconclusiveError(f"The {environment.backend} backend has no known package on PyPI to take a release of.")
    return Source(kind="pypi", location=package, revision=version)


def _files_of(model: Path) -> list[Path]:
    """The model and its external data. The rest of its folder stays hidden. `read_graph` refuses a path out of it."""
    tensors = filter(uses_external_data, tensors_of(read_graph(model)))
    return list({model, *(model.parent / ExternalDataInfo(tensor).location for tensor in tensors)})
