"""Looks for the cause of one failure: the layer that goes wrong, a minimal case, and ignored attributes.

It is a program of a `lab`, which `experimenter` starts:

runner:  {"case": its folder, "references": the names of the sides to try, "rtol", "atol", "criteria"}
program: finds fields of the protocol's Findings, each as soon as it is known, since time may run out
"""

import base64
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

import onnx

from workers.bundles import BundleError, fit_inputs, read_graph
from workers.bundles.files import source_files
from workers.bundles.packing import pack_files
from workers.bundles.protos import read_model
from workers.experiments.attributes import attributes_of, ignored_attributes
from workers.experiments.evaluating import Fields, ask_for_side
from workers.harness.channel import Channel
from workers.harness.inputs import to_arrays
from workers.harness.judging import judge
from workers.harness.onnx_case import MODEL, REFERENCE, REFERENCE_MODEL, Case
from workers.layers import study
from workers.layers.storage import set_up
from workers.protocol import FAILURES, Outcome
from workers.shared.sides import RunError, Side, Tensors

LARGEST_MINIMAL_BYTES = 32 * 2**20  # it travels inside a result, of which the tracker takes 64 MiB

OpenSide = Callable[[str, Path], Side]


class NoReferenceError(Exception):
    """Why none of the references will do, as a clause."""


def main() -> None:
    channel = Channel()
    warnings.simplefilter("ignore")
    for request in iter(channel.receive, None):
        with TemporaryDirectory(dir=request.pop("scratch")) as name:
            open_side = partial(ask_for_side, channel, scratch=Path(name))
            folder, references = Path(request.pop("case")), request.pop("references")
            for found in Failure(folder, request, open_side, Path(name)).findings(references):
                channel.send(found=found)
        channel.send(done=True)


class Failure:
    """A case on the data set that it fails."""

    def __init__(self, folder: Path, limits: Fields, open_side: OpenSide, scratch: Path) -> None:
        self._folder, self._limits, self._open_side, self._scratch = folder, limits, open_side, scratch
        self._model = read_graph(folder / MODEL)
        self._subject = open_side("subject", folder / MODEL)
        self._actual: Tensors | None = None  # None if the subject does not get as far as outputs
        for _, inputs, expected in Case(folder).data_sets:
            self._inputs, self._expected = to_arrays(inputs), to_arrays(dict(expected))
            self._actual = _outputs(self._subject, self._subject.model, self._inputs)
            if self._actual is None or self._fails(self._actual, self._expected):
                break

    def findings(self, references: Sequence[str]) -> Iterator[Fields]:
        everything = range(len(self._model.graph.node))
        yield {"nodes": len(everything)}
        if len(everything) < 2 and not (self._actual and attributes_of(self._model, everything)):
            return
        try:
            reference = self._first_that_agrees(references)
        except NoReferenceError as error:
            yield {"obstacle": str(error)}
            return
        if len(everything) < 2:
            folder = self._scratch / uuid4().hex
            yield from self._attributes(reference, set_up(self._subject.model, folder), folder, everything)
            return
        studied = study(self._subject, reference, self._inputs, self._judge, self._scratch)
        yield {name: value for name, value in studied.findings.items() if name != "optimizer"}  # the runner's is surer
        if len(studied.kept) < len(everything) and (minimal := studied.reduce(folder := self._scratch / uuid4().hex)):
            running = "" if reference.model == self._subject.model else ", running the reference model"
            yield {"minimal": minimal | {"bundle": _packed(folder), "reference": reference.description + running}}
        if not studied.findings["rounding"]:
            model, folder = studied.subject.graph.model, studied.subject.folder
            yield from self._attributes(reference, model, folder, studied.kept or everything)

    def _first_that_agrees(self, names: Sequence[str]) -> Side:
        """Only a reference that gives the expected outputs can speak for the values on the way to them."""
        problems = []
        for name in names:
            path = self._folder / (REFERENCE_MODEL if name == "model" else MODEL)
            try:
                side, model = self._open_side(name, path), read_graph(path)
            except RunError as error:
                problems += [] if error.outcome == Outcome.UNSUPPORTED else [str(error).rstrip(".")[:200]]
                continue
            outputs = _outputs(side, path, fit_inputs(model, self._inputs))
            if outputs is not None and not self._fails(outputs, self._expected, model):
                return side
            problem = "cannot run the model" if outputs is None else "disagrees with the expected outputs"
            problems.append(f"{side.description} {problem}")
        raise NoReferenceError(", and ".join(problems))

    def _attributes(
        self, reference: Side, model: onnx.ModelProto, folder: Path, suspects: Sequence[int]
    ) -> Iterator[Fields]:
        """`folder` holds the model's weights."""

        def explains(changed: onnx.ModelProto) -> bool:
            (path := folder / f"{uuid4().hex}.onnx").write_bytes(changed.SerializeToString())
            outputs = _outputs(reference, path, self._inputs)
            path.unlink()
            return bool(outputs and self._fails(outputs, self._expected) and not self._fails(actual, outputs))

        if (actual := self._actual or {}) and reference.model == self._subject.model:
            ignored = ignored_attributes(model, suspects, explains)
            yield {"attributes": [{"operator": operator, "name": name} for operator, name in ignored]}

    def _judge(self, actual: Tensors, expected: Tensors, maker: onnx.ModelProto | None = None) -> Fields:
        """`maker` is the model that gave `actual`, if that is not the case's own."""
        declared = {each.name: each.type.tensor_type.elem_type for each in (maker or self._model).graph.output}
        return judge(actual, expected, self._inputs, **self._limits, declared=declared, diagnose=False)

    def _fails(self, actual: Tensors, expected: Tensors, maker: onnx.ModelProto | None = None) -> bool:
        return self._judge(actual, expected, maker)["outcome"] in FAILURES


def _outputs(side: Side, model: Path, inputs: Tensors) -> Tensors | None:
    try:
        return side.evaluate(model, inputs)
    except RunError:
        return None


def _packed(folder: Path) -> str:
    """A bundle that holds all its files, in base64. Empty if it is too large to send."""
    try:
        files = source_files(folder)
        model = read_model(files)
        if (
            sum(file.size for name, file in files.names.items() if not name.startswith(REFERENCE))
            > LARGEST_MINIMAL_BYTES
        ):
            return ""
        return base64.b64encode(pack_files(files, model, largest=math.inf).content).decode()
    except BundleError:
        return ""


if __name__ == "__main__":
    main()
