"""Figures for whatever a script hands to an assertion. Imported at the first one, so other scripts need no numpy."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Iterator

from .diagnosis.labels import telling_output


def measure(actual: Any, expected: Any, rtol: float, atol: float) -> dict[str, Any]:
    """The worst of the compared pairs. What cannot be measured is left to the assertion itself."""
    try:
        from .compare import compare, summarize

        outputs = []
        for pair in _pairs(actual, expected):
            left, right = _arrays(*pair, tolerant=bool(rtol or atol))
            output = compare(left, right, rtol, atol)
            outputs.append(output if output["outcome"] == "pass" else _explained(output, pair, left, right))
        outcome, figures = summarize(outputs)
        telling = telling_output(outputs) or {}
        worst = next(output for output in outputs if output["figures"] is figures)
        return {**worst, "outcome": outcome, **{name: telling.get(name) for name in ("diagnosis", "picture")}}
    except Exception:
        return {"outcome": "pass", "figures": None}


def _explained(output: dict[str, Any], given: tuple[Any, Any], actual: Any, expected: Any) -> dict[str, Any]:
    """The arrays may have been widened for the comparison, so the type is taken from what the script gave."""
    explained: dict[str, Any] = _examiner().explain(output, actual, expected, str(getattr(given[0], "dtype", "")))
    return explained


@lru_cache(maxsize=None)
def _examiner() -> Any:
    """One for the process, so that a script that fails in a loop is not slowed without end."""
    from .diagnosis.explain import Examiner

    return Examiner()


def torch_tolerance(function: str, actual: Any, expected: Any) -> dict[str, float]:
    """What torch uses when a call names no tolerance."""
    torch = sys.modules["torch"]
    try:
        tensors = [_as_tensor(value) for pair in _pairs(actual, expected) for value in pair]
        deprecated = {torch.float16: (1e-3, 1e-3), torch.float32: (1e-4, 1e-5), torch.float64: (1e-5, 1e-8)}
        precisions = deprecated if function == "assert_allclose" else None
        rtol, atol = torch.testing._comparison.default_tolerances(*tensors, dtype_precisions=precisions)
    except Exception:
        rtol = atol = 0.0
    return {"rtol": rtol, "atol": atol}


def _as_tensor(value: Any) -> Any:
    torch = sys.modules["torch"]
    return torch.as_tensor(value, dtype=torch.float64 if isinstance(value, float) else None)


def _pairs(actual: Any, expected: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(actual, Mapping) and isinstance(expected, Mapping):
        actual, expected = [actual[key] for key in expected], list(expected.values())
    if _holds_arrays(actual) and _holds_arrays(expected) and len(actual) == len(expected):
        for pair in zip(actual, expected):
            yield from _pairs(*pair)
    else:
        yield actual, expected


def _holds_arrays(value: Any) -> bool:
    return isinstance(value, (list, tuple)) and any(
        isinstance(item, Mapping) or getattr(item, "ndim", 0) or hasattr(item, "detach") or _holds_arrays(item)
        for item in value
    )


def _arrays(actual: Any, expected: Any, tolerant: bool) -> list[Any]:
    """As the assertions see them: a scalar stands for every element, and a tolerance covers integers too."""
    import numpy as np

    arrays = [np.asanyarray(_from_torch(value)) for value in (actual, expected)]
    if tolerant and all(array.dtype.kind in "iu" for array in arrays):
        arrays = [array.astype(np.float64) for array in arrays]
    masks = [array.mask for array in arrays if hasattr(array, "mask")]
    if masks or any(array.ndim == 0 for array in arrays):
        arrays = list(np.broadcast_arrays(*arrays))
    if masks:
        shown = ~np.broadcast_to(masks[0] | masks[-1], arrays[0].shape)
        arrays = [array[shown] for array in arrays]
    return arrays


def _from_torch(value: Any) -> Any:
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor):
        return value
    tensor = value.detach().cpu()
    tensor = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
    if tensor.is_floating_point() and tensor.dtype not in (torch.float16, torch.float32, torch.float64):
        tensor = tensor.float()
    return tensor.resolve_conj().resolve_neg().numpy()
