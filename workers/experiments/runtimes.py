"""Starts the runtimes that a comparison needs: the environment's own, and whichever one an `Against` asks for."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from uuid import uuid4

from workers.builds.added.needs import needs_of
from workers.builds.added.supply import with_added
from workers.builds.git import GitRecipe
from workers.builds.installed import NO_SOURCE, InstalledRecipe
from workers.builds.pypi import PypiRecipe
from workers.builds.recipe import Build, BuildRequest, Recipe
from workers.builds.turns import clean_checkout, records_folder
from workers.confinement.launcher import Launcher
from workers.execution import Fields
from workers.execution.onnx_cases import ModelRunner, NotInstalledError, needs_onnx
from workers.execution.origins import with_origins
from workers.execution.results import machine_fault_in
from workers.execution.trials import try_out
from workers.execution.workspace import Workspace, open_workspace
from workers.harness.backends import backend_names
from workers.machine.interpreters import find_interpreter
from workers.machine.limits import Limits
from workers.machine.slots import Slot
from workers.protocol import NO_SANDBOX, Against, Environment, Outcome, Source
from workers.shared.errors import BuildError, InconclusiveError
from workers.shared.imports import PACKAGES

EVALUATOR = "reference"  # the backend that is onnx's evaluator
BARE = ""  # the name of the environment that is only the runner's own interpreter


class UnsuitableError(InconclusiveError):
    """The runtime can never be the reference that was asked for."""


class Runtime:
    """A backend on a warm harness, which runs any model that it can see. It survives crashes and time-outs.

    Outputs arrive in the file `outputs`. The harness can fill that file, but cannot put a link in its place.
    """

    def __init__(self, workspace: Workspace, folder: Path, reads: Sequence[Path], optimize: bool, source: str) -> None:
        self.outputs = self._written = folder / f"{uuid4().hex}.outputs"
        self.outputs.touch()
        if workspace.launcher.sandbox_command:  # which lets it write only in the checkout
            self._written = records_folder(workspace.build) / self.outputs.name
            os.link(self.outputs, self._written)
        self.models = ModelRunner(workspace, reads=[folder, *reads], writes=[self._written])
        self._workspace, self._optimize, self._source = workspace, optimize, source
        self._seed = 0

    def start(self) -> None:
        """Raises InconclusiveError if the backend or its device is missing."""
        self._check_origins(self.models.start())
        if not (self._optimize or self.models.backend["can_skip_optimizer"]):
            backend = self._workspace.environment.backend
            raise UnsuitableError(f"The {backend} backend cannot turn its optimisations off. Choose another reference.")

    def evaluate(self, model: str, inputs: str, optimize: bool, seconds: float) -> Fields:
        """Takes the files of a model and of its inputs. Gives an outcome, with the file of outputs or else a reason."""
        request: Fields = {"model": model, "inputs": inputs, "outputs": str(self._written)}
        request |= {"optimize": optimize and self._optimize, "seed": self._seed}
        fields = self.models.evaluate(request, seconds)
        self._check_origins(fields)
        if fault := machine_fault_in(fields["outcome"], fields["log"], self._workspace):
            fields |= {"outcome": Outcome.INCONCLUSIVE, "reason": fault}
        told = {name: fields[name] for name in ("outcome", "reason", "log", "warned") if name in fields}
        return {**self._workspace.launcher.mask.data(told), "outputs": str(self.outputs)}

    def restart(self) -> None:
        """The next run gets a new process and another seed."""
        self.models.retire_worker()
        self._seed += 1

    @property
    def about(self) -> Fields:
        """What a Side tells of it."""
        about = {"description": self._describe(), "versions": self.models.versions}
        about |= {"as_python": self.models.backend["as_python"]}
        is_onnx_evaluator = self._workspace.environment.backend == EVALUATOR
        return {**self._workspace.launcher.mask.data(about), "is_onnx_evaluator": is_onnx_evaluator}

    def close(self) -> None:
        self.models.close()
        for path in (self._written, self.outputs):
            path.unlink(missing_ok=True)

    def _describe(self) -> str:
        environment, versions = self._workspace.environment, self.models.versions
        if environment.backend == EVALUATOR:
            return f"the reference evaluator of onnx {versions['onnx']}"
        name = [environment.backend, versions.get(environment.backend.partition(".")[0]), self._source]
        settings = [f"{key}={value}" for key, value in environment.options.items()]
        settings += [] if self._optimize else ["optimisations off"]
        text = f"{' '.join(filter(None, name))} on {self.models.backend['device'] or 'cpu'}"
        return f"{text} with {', '.join(settings)}" if settings else text

    def _check_origins(self, fields: Fields) -> None:
        loaded = {"fingerprint": {}, "origins": fields["origins"]}
        if foreign := with_origins(loaded, self._workspace.build).get("reason"):
            raise InconclusiveError(foreign)


class Runtimes(ExitStack):
    """Makes builds and starts runtimes as they are asked for, and keeps them until it is closed.

    Every runtime can read `folder`, which must lie in `reproducers`, and the files in `reads`.
    """

    def __init__(
        self, request: BuildRequest, reproducers: Path, folder: Path, limits: Limits, reads: Sequence[Path] = ()
    ) -> None:
        super().__init__()
        self._request, self._reproducers, self._folder, self._limits = request, reproducers, folder, limits
        self._reads, self._environment = reads, request.launcher.environment
        self._slot, self._network = Slot(), False
        self._workspaces: dict[str, Workspace] = {}
        self._started: dict[str, Runtime] = {}

    def adopt(self, workspace: Workspace) -> None:
        """The environment's own, which the caller has open. Other runtimes then get its GPU and its network."""
        self._workspaces[_identity(self._request)] = workspace
        self._slot, self._network = workspace.slot, workspace.network

    def subject(self) -> Runtime:
        return self._start(self._request, self._environment)

    def reference(self, against: Against) -> Runtime:
        """Raises InconclusiveError, but never BuildError.

        The environment's options may be what is under test, such as float16, so a reference goes without them. Only
        another revision keeps them: it is known to be good as it was set up, and nothing but the code should differ.
        """
        plain = self._environment.model_copy(update={"options": {}})
        match against:
            case Against(kind="revision", source=Source() as source):
                return self._revision(source)
            case Against(kind="revision"):
                raise InconclusiveError(f"The runner was not told where to get the revision {against.name}.")
            case Against(kind="model" | "unoptimized"):
                return self._start(self._request, plain, optimize=against.kind == "model")
            case Against(kind="backend") if against.name != EVALUATOR:
                return self._other_backend(plain.model_copy(update={"backend": against.name, "device": against.device}))
            case _:
                return self._in_own_interpreter(EVALUATOR, against.device)

    def _revision(self, source: Source) -> Runtime:
        try:
            return self._start(replace(self._request, source=source), self._environment)
        except BuildError as error:  # which must not be taken for a failure of the revision under test
            raise InconclusiveError(f"The reference's revision does not build. {error}", error.log) from None

    def _other_backend(self, environment: Environment) -> Runtime:
        """From the build, or else from the environment's interpreter, which a release's build does not see."""
        places = [self._request]
        if self._request.source.kind == "pypi" and environment.python:
            places.append(replace(self._request, source=NO_SOURCE))
        for request in places:
            with suppress(NotInstalledError):
                return self._start(request, environment)
        try:
            return self._in_own_interpreter(environment.backend, environment.device)
        except NotInstalledError as error:
            known = f"The built-in backends are {', '.join(backend_names())}."
            raise InconclusiveError(f"{str(error).rstrip('.')}. {known}", error.log) from None

    def _in_own_interpreter(self, backend: str, device: str) -> Runtime:
        request = BuildRequest(NO_SOURCE, bare_launcher(self._request.launcher), self._request.cache)
        environment = request.launcher.environment.model_copy(update={"backend": backend, "device": device})
        return self._start(request, environment)

    def _start(self, request: BuildRequest, environment: Environment, optimize: bool = True) -> Runtime:
        name = f"{_identity(request)} {environment!r} {optimize}"
        if name not in self._started:
            workspace = self._workspace(_with_backend(request, environment.backend))
            workspace = replace(workspace, launcher=replace(workspace.launcher, environment=environment))
            is_commit = request.source.kind == "git" and request.source != NO_SOURCE
            is_its_own = environment.backend == self._environment.backend
            source = f"at {request.source.revision[:10]}" if is_commit and is_its_own else ""
            runtime = Runtime(workspace, self._folder, self._reads, optimize, source)
            self._started[name] = self.enter_context(closing(runtime))
        self._started[name].start()  # which remembers a failure
        return self._started[name]

    def _workspace(self, request: BuildRequest) -> Workspace:
        """Each is opened once, since a second turn at one checkout could wait for the first."""
        if (name := _identity(request)) not in self._workspaces:
            build = self._build(request)
            network = self._network and request.launcher.environment.name != BARE
            workspace = self.enter_context(
                open_workspace(request, build, self._reproducers, self._limits, self._slot, network)
            )
            workspace.check_sandbox()
            self.enter_context(clean_checkout(build, request.cancelled))
            self._workspaces[name] = workspace
        return self._workspaces[name]

    def _build(self, request: BuildRequest) -> Build:
        recipe: Recipe
        if request.source == NO_SOURCE:
            recipe = InstalledRecipe(request)
        elif request.source.kind == "git":
            recipe = GitRecipe(request)
        else:
            recipe = PypiRecipe(request, needs_onnx(request.launcher.environment))
        bare, _ = self.enter_context(recipe.built(control=request.source != self._request.source))
        trial = partial(try_out, recipe.request, self._reproducers, self._limits)
        return self.enter_context(with_added(recipe.request, bare, needs_of(recipe.request), trial))


def bare_launcher(launcher: Launcher) -> Launcher:
    """For the runner's own interpreter, with none of the environment's variables, secrets, paths or packages."""
    environment = Environment(name=BARE, backend=EVALUATOR, sandbox="" if launcher.method else NO_SANDBOX)
    return replace(launcher, environment=environment, interpreter=find_interpreter(""))


def package_of(backend: str) -> str:
    """On PyPI. Empty unless it is a built-in backend that has one."""
    return PACKAGES.get(backend, "") if backend in backend_names() else ""


def _with_backend(request: BuildRequest, backend: str) -> BuildRequest:
    """Our own interpreter gets the backend's package if it lacks that. One that somebody chose stays as it is."""
    environment, package = request.launcher.environment, package_of(backend)
    if request.source != NO_SOURCE or environment.python or not package or find_spec(backend):
        return request
    environment = environment.model_copy(update={"packages": [*environment.packages, package]})
    return replace(request, launcher=replace(request.launcher, environment=environment))


def _identity(request: BuildRequest) -> str:
    return repr((request.source.location, request.source.revision, request.launcher.environment))
