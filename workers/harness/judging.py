"""Judges any two sets of named tensors, whoever made each. A value is an array, a Tensor, a list of them, or None."""

from __future__ import annotations

from typing import Any, Iterator, Mapping, NamedTuple, Sequence

import numpy as np

from .compare import compare, number_kind, type_name
from .criteria import Limits, held_to, limits_of
from .diagnosis import Diagnoser
from .mask import fits, may_be_pooled
from .summary import SNR, gravest_output, summarize, unmet_text, worst_output
from .tensors import NARROW_TYPES, NUMPY_TYPES, STRING, Tensor

NARROW_CODES = {kind.name: code for code, kind in NARROW_TYPES.items()}
WIDE_FLOATS = ("float32", "float64")


class DataSet(NamedTuple):
    name: str
    inputs: Mapping[str, Any]
    expected: Sequence[tuple[str, Any]]  # with their names
    actual: Sequence[Any]  # in the same order


def judge(
    actual: Mapping[str, Any],
    expected: Mapping[str, Any],
    inputs: Mapping[str, Any],
    rtol: float,
    atol: float,
    criteria: dict[str, Any] | None = None,
    declared: Mapping[str, int] | None = None,
    diagnose: bool = True,
) -> dict[str, Any]:
    """The fields of the protocol's Result. Each expected output is looked up by its name, and any other is left out."""
    data_set = DataSet("", inputs, list(expected.items()), [actual.get(name) for name in expected])
    return judge_data_sets([data_set], rtol, atol, criteria, declared, diagnose)


def judge_data_sets(
    data_sets: Sequence[DataSet],
    rtol: float,
    atol: float,
    criteria: dict[str, Any] | None = None,
    declared: Mapping[str, int] | None = None,
    diagnose: bool = True,
) -> dict[str, Any]:
    """`criteria` has the fields of the protocol's Criteria, and `declared` the ONNX types of the model's outputs."""
    criteria, declared = criteria or {}, declared or {}
    outputs, diagnoser = [], Diagnoser() if diagnose else None
    for data_set, inputs, expected, actual in data_sets:
        prefix = f"{data_set}/" if len(data_sets) > 1 else ""
        if len(actual) != len(expected):
            outputs.append(_misshapen(f"{prefix}number of outputs", [len(actual)], [len(expected)]))
        mask = _mask_of(criteria, inputs)
        shapes = [shape for _, wanted in expected for shape in _shapes(wanted)]
        for value, (name, wanted) in zip(actual, expected):
            is_whole = mask is None or any(may_be_pooled(mask, shape, shapes) for shape in _shapes(wanted))
            test = _Test(limits_of(name, rtol, atol, criteria), None if is_whole else mask, diagnoser)
            outputs.extend(test.outputs(prefix + name, value, wanted, declared.get(name)))
    outcome, figures = summarize(outputs)
    if outcome == "pass":
        misfits = (misfit(criteria, each.inputs, dict(each.expected)) for each in data_sets)
        reason = next(filter(None, misfits), "") or _unmeasured(outputs)
        if reason:  # its figures of no error at all would look like a perfect result
            outcome, figures = "inconclusive", None
    elif outcome == "mismatch":
        reason = unmet_text(worst_output(outputs) or {}) if has_criteria(criteria) else ""
    else:
        retyped = (f"{o['name']} is {o['dtype']}, not {o['expected_dtype']}." for o in outputs if "expected_dtype" in o)
        reason = next(retyped, "")
    diagnosis = (gravest_output(outputs) or {}).get("diagnosis")
    return {"outcome": outcome, "figures": figures, "outputs": outputs, "reason": reason, "diagnosis": diagnosis}


def has_criteria(criteria: dict[str, Any]) -> bool:
    """Whether rtol and atol alone do not say what an output must meet."""
    return bool(criteria.get("outputs")) or not limits_of("", 0, 0, criteria).is_plain


def misfit(criteria: dict[str, Any], inputs: Mapping[str, Any], expected: Mapping[str, Any]) -> str:
    """Why these criteria can give no pass on these tensors, as a sentence. Empty if they can."""
    if not expected:
        return "There is no output to compare."
    for name in criteria.get("outputs", {}):
        if name not in expected:
            return f"A tolerance is given for {name}, which is not an output. The outputs are {', '.join(expected)}."
    name, mask = criteria.get("mask"), _mask_of(criteria, inputs)
    if not name:
        return ""
    if mask is None:
        return f"The mask {name} is not an input that holds numbers. The inputs are {', '.join(inputs) or 'none'}."
    if not mask.any():
        return f"The mask {name} is all zeros, so it hides everything."
    if not any(fits(mask, shape) for value in expected.values() for shape in _shapes(value)):
        return f"The mask {name} has the shape {list(mask.shape)}, and no output's shape starts with that."
    return ""


def _unmeasured(outputs: list[dict[str, Any]]) -> str:
    """Outputs that are empty, or NaN on both sides, differ in nothing. Yet no cosine or SNR has shown them right."""
    lacking = [output for output in outputs if "unmet" in output and output["figures"][SNR] is None]
    for output in lacking:
        if output["figures"]["total"] or len(lacking) == len(outputs):
            return f"{output['name']} has no finite value, so it has no cosine or SNR."
    return ""


def _mask_of(criteria: dict[str, Any], inputs: Mapping[str, Any]) -> Any:
    value = inputs.get(criteria["mask"]) if criteria.get("mask") else None
    if value is None or isinstance(value, list):
        return None
    array = _array(value)
    return np.asarray(array != 0) if number_kind(array.dtype) else None


def _shapes(value: Any) -> Iterator[tuple[int, ...]]:
    if isinstance(value, list):
        yield from (shape for item in value for shape in _shapes(item))
    elif value is not None:
        yield value.shape


class _Test(NamedTuple):
    """What one output of a model is put to. A sequence gives several of the protocol's Outputs."""

    limits: Limits
    mask: Any
    diagnoser: Diagnoser | None

    def outputs(self, name: str, actual: Any, expected: Any, declared: int | None = None) -> Iterator[dict[str, Any]]:
        if isinstance(expected, list) and type(actual) in (list, tuple):
            if len(actual) != len(expected):
                yield _misshapen(f"length of {name}", [len(actual)], [len(expected)])
            for index, (item, wanted) in enumerate(zip(actual, expected)):
                yield from self.outputs(f"{name}[{index}]", item, wanted)
        elif actual is not None and expected is not None and not isinstance(expected, list):
            yield {**self._tensor(actual, expected, declared), "name": name}
        elif actual is not None or expected is not None:
            yield _misshapen(name, None, None)

    def _tensor(self, actual: Any, expected: Any, declared: int | None) -> dict[str, Any]:
        right_type = _right_type(actual, expected, declared)
        got, wanted = _widen(actual, right_type), _array(expected)
        mask = self.mask if self.mask is not None and fits(self.mask, wanted.shape) else None
        output = compare(got, wanted, self.limits.rtol, self.limits.atol, mask)
        if right_type in NARROW_CODES:
            output["dtype"] = right_type
        is_inexact = {number_kind(got.dtype), number_kind(wanted.dtype)} <= {"float", "complex"}
        if output["figures"] and is_inexact and not self.limits.is_plain:  # no cosine excuses an integer or a string
            output = held_to(output, self.limits)
        if self.diagnoser:
            output = self.diagnoser.explain(output, got, wanted, mask=mask)
        return {**output, **_other_type(actual, right_type)}


def _right_type(actual: Any, expected: Any, declared: int | None) -> str:
    """A reference may have been computed with another precision than the model has."""
    reference = _type_of(expected)
    if declared:
        return _type_name(declared) if "float" in reference and "float" in _type_name(declared) else reference
    is_rounded = not isinstance(expected, Tensor) and reference in WIDE_FLOATS and "float16" in _type_of(actual)
    return _type_of(actual) if is_rounded else reference


def _other_type(actual: Any, wanted: str) -> dict[str, str]:
    """Like a shape, an element type is right or wrong whatever the values."""
    if wanted in NARROW_CODES and not isinstance(actual, Tensor):  # numpy lacks it, so it may come as bits or widened
        return {}
    found = _type_of(actual)
    is_empty_text = {wanted, found} == {"string", "object"}
    return {} if found == wanted or is_empty_text else {"outcome": "shape", "dtype": found, "expected_dtype": wanted}


def _type_of(value: Any) -> str:
    return _type_name(value.element_type) if isinstance(value, Tensor) else type_name(np.asarray(value))


def _type_name(element_type: int) -> str:
    if element_type in NARROW_TYPES:
        return NARROW_TYPES[element_type].name
    return "string" if element_type == STRING else np.dtype(NUMPY_TYPES.get(element_type, "V")).name


def _array(value: Any) -> Any:
    return value.array() if isinstance(value, Tensor) else np.asarray(value)


def _widen(actual: Any, right_type: str) -> Any:
    """Backends that lack a narrow float type hand back its bits as unsigned integers."""
    array, code = _array(actual), NARROW_CODES.get(right_type)
    is_unsigned = array.dtype.kind == "u" and not isinstance(actual, Tensor)
    if code and is_unsigned and array.itemsize * 8 == NARROW_TYPES[code].bits:
        return Tensor(code, array.shape, memoryview(array.tobytes())).array()
    return array


def _misshapen(name: str, actual: list[int] | None, expected: list[int] | None) -> dict[str, Any]:
    return {"name": name, "outcome": "shape", "actual_shape": actual, "expected_shape": expected, "figures": None}
