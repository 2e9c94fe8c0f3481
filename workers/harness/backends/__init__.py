"""The compilers and runtimes that run ONNX models, in one file each.

To add one, write NAME.py in this folder, with a class `Runtime`. `--backend NAME` then finds it, and the command line's
help and the environment form list it. Nothing else needs an edit. This is a whole backend:

    from __future__ import annotations

    from pathlib import Path

    import acme  # type: ignore[import-not-found, unused-ignore]

    from ..inputs import plain_array
    from . import Backend, NoEvidenceError, Options, Run


    class Runtime(Backend):
        def __init__(self, name: str, device: str, options: Options) -> None:
            super().__init__(name, device or "cpu", options)
            if self.device not in acme.devices():
                raise NoEvidenceError(f"it has no device {self.device}")

        def load(self, model: Path) -> Run:
            program = acme.compile(model, self.device)
            return lambda inputs: program.run({name: plain_array(value) for name, value in inputs.items()})

The file runs in the environment's interpreter, so it must suit Python 3.8, and import the harness by relative imports.
Importing it must not touch a device, since processes are forked after that. A run records `NAME.__version__` if a
module of that name has been imported. To try the backend, add it to tests/workers/harness/test_compilers.py.

A name that has no file is another package's entry point, which `_plugin.py` serves. Failing that, it is a module with
ONNX's backend API, which `_module.py` serves.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import Any, Callable, Dict, List, Mapping, TypeVar

Run = Callable[[Dict[str, Any]], List[Any]]
Options = Dict[str, str]
Value = TypeVar("Value")

SWITCH = {"true": True, "on": True, "1": True, "false": False, "off": False, "0": False}


class NoEvidenceError(Exception):
    """The device is missing, or something else ran in its place. The run is `inconclusive`, with this as its reason."""


class Backend(ABC):
    """The base of each file's `Runtime`. Only `load` must be written. One instance serves many cases in turn."""

    takes_options = False  # set it if the backend heeds its options, and refuses those that it does not know
    can_skip_optimizer = False  # set it if `load` heeds `optimize`; experiments then try a failure both ways
    optimize = True  # set by the harness before each `load`

    def __init__(self, name: str, device: str, options: Options) -> None:
        """Takes the environment's `--backend`, `--device` and `--option`s, which may be empty. It runs after the fork.

        Extend it to open the device, and raise NoEvidenceError if that is missing. Never fall back to another device.
        """
        if options and not self.takes_options:  # ignoring one would test another configuration
            raise NoEvidenceError(f"it takes no options, and was given {', '.join(options)}")
        self.name = name
        self.device = device

    @abstractmethod
    def load(self, model: Path) -> Run:
        """Takes an ONNX file, with any external data beside it. Returns a function that runs it on one data set.

        The function gets the inputs by name, and the helpers in `..inputs` turn them into arrays. It returns a list of
        the outputs in the model's order: an array or a Tensor for a tensor, a list for a sequence, and None for an
        empty optional. They are compared after the last data set has run, so copy any whose memory the runtime reuses.
        A model may declare no shapes, and its data sets may differ in shape. If the runtime needs them, compile in the
        function.
        """

    def as_python(self) -> list[str]:
        """Lines for a bug report, which need no Allclose. They run model.onnx on `inputs`, and set `outputs`.

        `os`, `np` and `onnx` are imported before them.
        """
        return []

    def is_unsupported(self, error: BaseException) -> bool:
        """Whether an exception from loading or running makes the outcome `unsupported` rather than `error`."""
        return isinstance(error, NotImplementedError)


def refuse_others(options: Options, known: list[str]) -> None:
    if others := options.keys() - known:
        raise NoEvidenceError(f"its options are {', '.join(known)}, not {min(others)}")


def choose(option: str, value: str, choices: Mapping[str, Value]) -> Value:
    """The choice that an option's value names, in either case."""
    if value.lower() not in choices:
        raise NoEvidenceError(f"its option {option} is one of {', '.join(choices)}, not {value}")
    return choices[value.lower()]


def whole_number(option: str, value: str) -> int:
    if not value.isdecimal():
        raise NoEvidenceError(f"its option {option} is a whole number, not {value}")
    return int(value)


def backend_names() -> list[str]:
    """Those that have a file, with the default first and onnx's own reference last."""
    names = [module.name for module in iter_modules(__path__) if not module.name.startswith("_")]
    return sorted(names, key=lambda name: (name != "onnxruntime", name == "reference", name))


def find_backend(name: str) -> type[Backend]:
    if name not in backend_names():
        name = "_plugin" if import_module(f"{__name__}._plugin").entry_point(name) else "_module"
    runtime: type[Backend] = import_module(f"{__name__}.{name}").Runtime
    return runtime
