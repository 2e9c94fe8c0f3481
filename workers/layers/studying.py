"""The study from start to end."""

import math
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
import onnx

from workers.bundles import fit_inputs
from workers.bundles.signatures import listed
from workers.layers.graph import CONVERSIONS, name_of
from workers.layers.numbers import distance
from workers.layers.own_error import Examiner, OwnError
from workers.layers.pairs import Pairs, Part
from workers.layers.reach import HARMLESS, Follower, Judge, Reach, fails
from workers.layers.reduction import write_case
from workers.layers.running import Model
from workers.layers.search import Noise, breaks_like, smallest_failing
from workers.layers.storage import Store, set_up
from workers.protocol import FAILURES, Outcome
from workers.shared.sides import RunError, Side, Tensors

Fields = dict[str, Any]
Progress = Callable[[str], None]

LOUD = 0.1  # an own error as large as a gross fault's
GONE = "the failure goes away when the model is rebuilt with fixed shapes"
UNSTEADY = "the reference gives other outputs once its tensors are exposed, so one of its own fusions is wrong"
DIFFUSE = "the outputs are worse than rounding would leave them, but no few nodes are to blame"


def study(
    subject: Side,
    reference: Side,
    inputs: Tensors,
    judge: Judge,
    scratch: Path,
    progress: Progress = lambda _: None,
    outputs: tuple[Tensors | RunError, Tensors] | None = None,
) -> "Study":
    """`judge` is the case's own test on outputs. `scratch` must last as long as the Study is used.

    A caller that has run both whole models passes their `outputs`.
    """
    progress("Tracing both models")
    folder = Path(mkdtemp(prefix="layers-", dir=scratch))
    first = second = set_up(subject.model, folder / "subject"), folder / "subject"
    if reference.model != subject.model:
        second = set_up(reference.model, folder / "reference"), folder / "reference"
    ours, theirs = _model(subject, *first, inputs), _model(reference, *second, inputs)
    thread = ThreadPoolExecutor(1)
    tracing = thread.submit(_run_and_trace, theirs, outputs and outputs[1])
    thread.shutdown(wait=False)  # so that an interrupt need not wait for it
    actual, expected = _run_and_trace(ours, outputs and outputs[0]), tracing.result()
    with np.errstate(all="ignore"):
        return Study(ours, theirs, actual, expected, judge, progress)


def _model(side: Side, model: onnx.ModelProto, folder: Path, inputs: Tensors) -> Model:
    values, names = Store(folder), {value.name for value in model.graph.input}
    for name, value in fit_inputs(model, {name: inputs[name] for name in inputs if name in names}).items():
        values[name] = value
    return Model(side, model, folder, values)


class Study:
    def __init__(
        self,
        subject: Model,
        reference: Model,
        actual: Tensors | RunError,
        expected: Tensors | RunError,
        judge: Judge,
        progress: Progress,
    ) -> None:
        self.subject = subject
        self.findings: Fields = {"nodes": len(subject.graph.nodes), "layers": [], "first_bad": None, "rounding": False}
        self.kept: list[int] = []  # the nodes of the smallest part that fails
        self._judge, self._progress = judge, progress
        self._layers: dict[str, Fields] = {}  # by tensor
        self._failing: list[tuple[Part, dict[str, OwnError] | RunError]] = []  # the best for a reduced case first
        if isinstance(expected, RunError):
            self.findings["obstacle"] = f"the reference cannot run the model ({_clause(expected)})"
            return
        self._pairs = Pairs(subject, reference)
        if isinstance(actual, RunError):
            self._study_breakage(actual, expected)
        else:
            self._study_numbers(actual, expected)

    def reduce(self, folder: Path) -> Fields | None:
        """Writes the smallest failing part as a case. Gives the fields of the protocol's Minimal, or None."""
        with np.errstate(all="ignore"):
            return next(filter(None, (write_case(self._pairs, *each, folder) for each in self._failing)), None)

    def _study_breakage(self, error: RunError, expected: Tensors) -> None:
        if error.outcome not in FAILURES:
            self.findings["obstacle"] = f"the model does not run ({_clause(error)})"
            return
        self.findings["optimizer"] = self._passes_unoptimized(expected)
        self._progress("Searching for the nodes that break")
        if part := smallest_failing(self._pairs, breaks_like(self._pairs, error)):
            self._settle_on(part, error)
        else:
            self.findings["obstacle"] = GONE

    def _study_numbers(self, actual: Tensors, expected: Tensors) -> None:
        pairs, examiner = self._pairs, Examiner(self._pairs)
        self._progress(f"Running {len(pairs.partners):,} layers on the reference's inputs")
        errors = examiner.examine_layers()
        self._layers = {name: self._describe(name, errors.get(name)) for name in pairs.partners}
        self.findings["layers"] = list(self._layers.values())
        reaches = {}
        if suspects := {name: errors[name] for name, layer in self._layers.items() if layer["bad"]}:
            self._progress("Following the errors to the outputs")
            reaches = Follower(pairs, self._judge, actual, expected).follow(suspects, examiner.faulty)
        for name, reach in reaches.items():
            self._layers[name].update(bad=reach not in HARMLESS, note=f"{errors[name].evidence} {reach.value}".strip())
        if fails(self._judge(actual, expected)):
            self.findings["optimizer"] = self._passes_unoptimized(expected)
            may_be_hidden = Reach.FAILS not in reaches.values() and not pairs.subject.graph.random
            if may_be_hidden and self._search(actual, expected, errors, examiner):
                return
        if bad := {name: error for name, error in suspects.items() if self._layers[name]["bad"]}:
            self._blame(bad, reaches)
        elif problem := self._unstudied(errors):
            self.findings["obstacle"] = problem
        else:
            self.findings["rounding"] = "obstacle" not in self.findings

    def _blame(self, bad: dict[str, OwnError], reaches: dict[str, Reach]) -> None:
        """The first layer among those whose errors reach farthest."""
        pairs = self._pairs
        name = min(bad, key=lambda name: list(Reach).index(reaches.get(name, Reach.IS_HIDDEN)))
        name = next((each for each in bad if pairs.holds(name, each)), name)
        self.findings["first_bad"] = layer = self._layers[name]
        if others := self._names(pairs.own_nodes(name), but=layer["index"]):
            layer["note"] += f" The layer also holds {others}."
        if weights := listed(pairs.changed_weights(name)):
            layer["note"] += f" The reference has other values for {weights}."
        self._settle_on(pairs.layer(name), {name: bad[name]}, layer["index"])
        # No implementation can give a value that its type cannot hold, so a case had better end at one that it can.
        if later := next((each for each in bad if each in pairs.feedable and pairs.holds(each, name)), None):
            self._failing.insert(0, (pairs.layer(later), {later: bad[later]}))

    def _search(self, actual: Tensors, expected: Tensors, errors: dict[str, OwnError], examiner: Examiner) -> bool:
        """Whether the outputs are worse than rounding leaves them, and a few nodes were found that do it together."""
        self._progress("Checking how much rounding explains")
        noise = Noise(self._pairs, errors)
        if noise.is_exceeded({name: expected[name] for name in actual}):
            self.findings["obstacle"] = UNSTEADY
            return False
        if not noise.is_exceeded(actual):
            return False
        self._progress("No layer fails alone: searching for nodes that fail together")
        part = smallest_failing(self._pairs, noise.fails)
        if part is None:
            self.findings["obstacle"] = GONE
            return False
        wrong = {name: error for name, error in examiner.examine(part).items() if error.evidence and not error.is_mask}
        if not wrong:
            self.findings["obstacle"] = DIFFUSE
            return False
        name, error = list(wrong.items())[-1]
        graph, nodes = self.subject.graph, self._pairs.nodes(part)
        while graph.maker(name).op_type in CONVERSIONS and (source := graph.maker(name).input[0]) in self._layers:
            if graph.producer[source] not in nodes:
                break
            name = source  # a cast only passes on what the node before it made
        layer = self._layers[name]
        others = self._names(nodes, but=layer["index"])
        together = f" It goes wrong only together with {others}, as when they are fused." if others else ""
        layer.update(own_error=error.error, explained=error.explained, bad=True, note=error.evidence + together)
        self.findings["first_bad"] = layer
        self._settle_on(part, wrong, layer["index"])
        return True

    def _settle_on(self, part: Part, wrong: dict[str, OwnError] | RunError, index: int | None = None) -> None:
        self._failing, self.kept = [(part, wrong)], self._pairs.nodes(part)
        index = self.kept[-1] if index is None else index
        node = self.subject.graph.nodes[index]
        self.findings["first_diverging"] = {"index": index, "operator": node.op_type, "name": name_of(node)}

    def _names(self, nodes: list[int], but: int | None = None) -> str:
        return listed(name_of(self.subject.graph.nodes[index]) for index in nodes if index != but)

    def _unstudied(self, errors: dict[str, OwnError]) -> str:
        if random := sorted(map(self.subject.graph.producer.__getitem__, self.subject.graph.random)):
            return f"the model draws random numbers, in {self._names(random)}"
        problem = self.subject.problem or self._pairs.reference.problem
        if problem or len(errors) < len(self._layers):
            return f"some layers do not run alone ({_clause(problem)})"
        for name, own in errors.items():
            if own.precision.is_quantised and own.error > LOUD and self._is_a_chain(name):
                node = self._layers[name]["node"]
                return f"the integer operators around {node} run only as one, and their error could hide a fault"
        return ""

    def _is_a_chain(self, name: str) -> bool:
        nodes = self.subject.graph.nodes
        return sum(nodes[index].op_type.startswith(("QLinear", "QGemm")) for index in self._pairs.own_nodes(name)) > 1

    def _passes_unoptimized(self, expected: Tensors) -> bool | None:
        """None if the runtime has no such switch."""
        try:
            actual = self.subject.run_whole(optimize=False)
        except RunError as error:
            return False if error.outcome in FAILURES else None
        return bool(self._judge(actual, expected)["outcome"] == Outcome.PASS)

    def _describe(self, name: str, own: OwnError | None) -> Fields:
        """As the protocol's Layer."""
        index, value = self._pairs.principal(name), self.subject.values[name]
        node, found = self.subject.graph.nodes[index], distance(value, self._pairs.expected(name))
        return {
            "index": index,
            "node": name_of(node),
            "op_type": node.op_type,
            "tensor": name,
            "dtype": value.dtype.name if isinstance(value, np.ndarray) else "",
            **found._asdict(),
            "snr_db": -20 * math.log10(found.error) if found.error else math.inf,
            "own_error": own and own.error,
            "explained": own and own.explained,
            "bad": bool(own and own.evidence),
            "note": "It draws random numbers." if self._pairs.is_random(name) else _note(own),
        }


def _note(own: OwnError | None) -> str:
    if own is None:
        return "It does not run alone."
    return own.evidence or ("Quantisation explains its own error." if own.precision.is_quantised and own.error else "")


def _run_and_trace(model: Model, outputs: Tensors | RunError | None) -> Tensors | RunError:
    """Gives the outputs of the model as it is, with nothing exposed."""
    try:
        outputs = outputs or model.run_whole()
    except RunError as error:
        return error
    if not isinstance(outputs, RunError):
        model.trace()
    return outputs


def _clause(error: RunError | str) -> str:
    """Without the path of a model, which is only a scratch file."""
    return re.sub(r" (from )?/\S+\.onnx", "", str(error)).rstrip(".")[:300]
