"""Runs both sides, judges the outputs, and studies the layers."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import onnx

from tracker.base.criteria import check_names
from tracker.base.errors import UserError
from tracker.base.model_setup import parse_inputs
from tracker.cli.diff import reduced
from tracker.cli.diff.request import Request
from tracker.cli.environment_options import BACKENDS
from workers import bundles
from workers.confinement.launcher import kernel_confinement
from workers.execution.onnx_cases import NotInstalledError
from workers.experiments.local import open_sides
from workers.experiments.reference import CannotCompleteError, check_completable, default_atol, why_unusable
from workers.experiments.runtimes import package_of
from workers.harness import judging
from workers.harness.channel import describe_error
from workers.harness.criteria import limits_of
from workers.layers import Study, study
from workers.protocol import ONNX_RTOL, Criteria, Findings, Minimal, Outcome, OutputTolerance
from workers.shared.errors import InconclusiveError
from workers.shared.sides import RunError, Side, Tensors

Fields = dict[str, Any]
Judge = Callable[..., Fields]
Progress = Callable[[str], None]

ZIP = b"PK\x03\x04"


@dataclass
class Comparison:
    request: Request
    subject: Side
    reference: Side
    inputs: str  # in words
    criteria: Criteria  # with the default tolerance of each output that needs its own
    result: Fields  # of the protocol's Result
    findings: Findings = field(default_factory=Findings)
    report: Path | None = None  # once it is written

    @property
    def package(self) -> str:
        """The runtime's, on PyPI, if it is known."""
        return package_of(self.request.environment.backend)

    @property
    def outcome(self) -> Outcome:
        return Outcome(self.result["outcome"])

    @property
    def outputs(self) -> list[Fields]:
        return list(self.result.get("outputs", []))

    @property
    def passes(self) -> bool:
        return self.outcome == Outcome.PASS


def compare(request: Request, progress: Progress) -> Comparison:
    """A model that fails in any way gives a Comparison. Whatever else prevents a verdict raises UserError."""
    try:
        return _compare(request, lambda text: progress(request.without_secrets(text)))
    except NotInstalledError as error:
        raise UserError(
            f"{request.shareable(str(error)).rstrip('.')}. Name an interpreter that has it with --python, "
            f"or add its package with --with. A backend is {BACKENDS} or a module."
        ) from error
    except (bundles.BundleError, InconclusiveError, UserError) as error:
        raise UserError(request.without_secrets(str(error))) from error


def _compare(request: Request, progress: Progress) -> Comparison:
    model = _read_model(request.model)
    other = _read_model(request.reference_model) if request.reference_model else model
    bundles.check_reference(model, other)
    request, stored = _with_test_data(request)
    inputs, inputs_in_words = _read_inputs(request, model, other, stored)
    check_names(request.criteria, list(inputs), [output.name for output in model.graph.output])
    _check_setup(request)
    progress("Starting the runtimes")
    with open_sides(
        request.environment,
        request.against,
        request.model,
        request.reference_model,
        _cache_folder(),
        progress,
        request.timeout,
        request.revision or "",
    ) as (subject, reference, scratch):
        _check_sides_differ(request, subject, reference)
        progress(f"Running the reference: {request.reference_model or request.model} on {reference.description}")
        right = _run_reference(request, reference, bundles.fit_inputs(other, inputs))
        expected = bundles.fit_outputs(model, right)
        if problem := judging.misfit(request.criteria.model_dump(), inputs, expected):
            raise UserError(problem)
        rtol, atol, criteria = _limits(request, model, expected)
        judge = _judge_for(model, inputs, rtol, atol, criteria)
        progress(f"Running {request.model} on {subject.description}")
        actual = _run_subject(subject, inputs)
        result = _failure(request, actual) if isinstance(actual, RunError) else judge(actual, expected)
        _check_has_verdict(result)
        if result["outcome"] in (Outcome.MISMATCH, Outcome.SHAPE) and (reason := _randomness(model, other)):
            result = {"outcome": Outcome.INCONCLUSIVE, "reason": reason}  # though each layer can still be judged
        comparison = Comparison(request, subject, reference, inputs_in_words, criteria, result)
        if request.layers and comparison.outcome not in (Outcome.TIMEOUT, Outcome.UNSUPPORTED):
            quietly = partial(judge, diagnose=False)
            start = partial(study, subject, reference, inputs, quietly, scratch, progress, outputs=(actual, right))
            _study(comparison, start, scratch, progress)
    return comparison


def _read_model(path: Path) -> onnx.ModelProto:
    try:
        with path.open("rb") as file:
            if file.read(len(ZIP)) == ZIP:
                raise UserError(f"{path} is a zip archive, such as PyTorch or numpy writes, and not an ONNX model.")
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    return bundles.read_graph(path)


def _randomness(*models: onnx.ModelProto) -> str:
    """Why two right runs may differ, as a sentence. Empty if they may not."""
    try:
        for model in models:
            check_completable(model, has_inputs=True)
    except CannotCompleteError as error:
        return f"{error}. For a verdict on the outputs, make those numbers an input of the model."
    return ""


def _with_test_data(request: Request) -> tuple[Request, list[Tensors]]:
    """A folder brings its own tolerance, and the inputs of its data sets."""
    if request.source == request.model:
        return request, []
    case = bundles.read_unfinished(request.source)
    rtol = case.tolerances.get("rtol") if request.rtol is None else request.rtol
    atol = case.tolerances.get("atol") if request.atol is None else request.atol
    return replace(request, rtol=rtol, atol=atol), case.data_sets


def _read_inputs(
    request: Request, model: onnx.ModelProto, other: onnx.ModelProto, stored: list[Tensors]
) -> tuple[Tensors, str]:
    if request.inputs and request.shapes:
        raise UserError("--shape is for random inputs, so it does not go with --inputs.")
    if request.inputs:
        return bundles.read_inputs(model, parse_inputs(request.inputs), other), ", ".join(request.inputs)
    if stored and not request.shapes:
        return stored[0], f"the first data set in {request.source}"
    inputs = bundles.generate_inputs(model, request.shapes)
    return inputs, bundles.inputs_in_words(inputs)


def _check_setup(request: Request) -> None:
    if not request.environment.sandbox and (problem := kernel_confinement().problem):
        raise UserError(
            f"This machine cannot confine programs ({problem}). "
            "If you trust the model, add `--sandbox none` to run it with all of your rights."
        )


def _check_sides_differ(request: Request, subject: Side, reference: Side) -> None:
    """A model always agrees with itself, and that pass would show nothing."""
    if subject.description.lower() == reference.description.lower() and subject.model.samefile(reference.model):
        raise UserError(f"Both sides would run {request.model} on {subject.description}. Choose another reference.")


def _check_has_verdict(result: Fields) -> None:
    if result["outcome"] == Outcome.INCONCLUSIVE:
        raise UserError(f"There is no verdict. {result['reason']}")
    if result["outcome"] == Outcome.PASS and not any(output["figures"]["total"] for output in result["outputs"]):
        raise UserError("There is no verdict, since every output is empty on both sides. Give other --inputs.")


def _cache_folder() -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "allclose").expanduser()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot make {folder}: {error.strerror}. Set XDG_CACHE_HOME to another folder.") from error
    return folder


def _run_reference(request: Request, reference: Side, inputs: Tensors) -> Tensors:
    model = request.reference_model or request.model
    try:
        outputs = reference.evaluate(reference.model, inputs)
    except RunError as error:
        if request.against.kind == "reference":
            remedy = " Try another, such as --against unoptimized."
        else:
            remedy = "" if request.inputs else " If the inputs are at fault, give real ones with --inputs."
        reason = request.shareable(str(error)).rstrip(". ")
        raise UserError(f"The reference ({reference.description}) cannot run {model}: {reason}.{remedy}") from error
    if problem := why_unusable(outputs):
        raise UserError(f"The reference ({reference.description}) is of no use for {model}: {problem}.")
    return outputs


def _run_subject(subject: Side, inputs: Tensors) -> Tensors | RunError:
    try:
        return subject.evaluate(subject.model, inputs)
    except RunError as error:
        return error


def _failure(request: Request, error: RunError) -> Fields:
    return {"outcome": error.outcome, "reason": request.shareable(str(error)), "log": request.shareable(error.log)}


def _limits(request: Request, model: onnx.ModelProto, expected: Tensors) -> tuple[float, float, Criteria]:
    """Without --atol, each output gets one that suits its size, since outputs differ in scale."""
    rtol, criteria = ONNX_RTOL if request.rtol is None else request.rtol, request.criteria.model_copy(deep=True)
    if request.atol is not None:
        return rtol, request.atol, criteria
    common, given = default_atol(model, [expected]), request.criteria.model_dump()
    for name, value in expected.items():
        own, atol = criteria.outputs.get(name, OutputTolerance()), default_atol(model, [{name: value}])
        if atol > common and own.atol is None and limits_of(name, rtol, common, given).elementwise:
            criteria.outputs[name] = own.model_copy(update={"atol": atol})
    return rtol, common, criteria


def _judge_for(model: onnx.ModelProto, inputs: Tensors, rtol: float, atol: float, criteria: Criteria) -> Judge:
    declared = {output.name: output.type.tensor_type.elem_type for output in model.graph.output}
    return partial(
        judging.judge, inputs=inputs, rtol=rtol, atol=atol, criteria=criteria.model_dump(), declared=declared
    )


def _study(comparison: Comparison, start: Callable[[], Study], scratch: Path, progress: Progress) -> None:
    """Whatever goes wrong here, the verdict on the outputs stands."""
    request = comparison.request
    try:
        studied = start()
        findings = comparison.findings = Findings.model_validate(studied.findings)
        findings.obstacle = request.shareable(findings.obstacle)
        if request.reduce and findings.first_diverging:
            progress("Reducing the model")
            if minimal := studied.reduce(draft := scratch / "reduced"):
                findings.minimal = Minimal(**minimal)
                reduced.deliver(draft, request.reduce, comparison)
    except Exception as error:
        is_worded = isinstance(error, RunError | InconclusiveError | UserError)
        cause = request.shareable(str(error) if is_worded else describe_error(error)["reason"])
        comparison.findings.obstacle, comparison.findings.minimal = f"it broke off ({cause.rstrip('.')[:300]})", None
