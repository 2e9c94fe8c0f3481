"""Compares an actual array with an expected one, and gives the verdict and every figure.

The figures come from one pass over blocks that fit the processor's cache, so memory does not grow with the arrays.
`python -m benchmarks.compare_speed` measures it against numpy's assert_allclose.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Iterator

import numpy as np

from .mask import Selection
from .similarity import Similarity

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[Any]
else:
    Array = np.ndarray

BLOCK = 65536  # elements
WORST = 10  # mismatches that an output lists


def compare(actual: Any, expected: Any, rtol: float, atol: float, mask: Array | None = None) -> dict[str, Any]:
    """The fields of the protocol's Output, but for its name, as plain Python values.

    The verdict is that of numpy's assert_allclose on float64 or complex128 copies, NaN equal to NaN.
    Integers, bools and strings must be equal. `mask` fits the leading axes, and is false at what is left out.
    """
    rtol, atol = float(rtol), float(atol)
    if not (rtol >= 0 and atol >= 0):
        raise ValueError(f"Tolerances must be zero or more, not rtol={rtol:g} and atol={atol:g}.")
    actual, expected = _as_array(actual), _as_array(expected)
    output = {
        "outcome": "shape",
        "dtype": type_name(actual),
        "actual_shape": list(actual.shape),
        "expected_shape": list(expected.shape),
        "rtol": rtol,
        "atol": atol,
        "figures": None,
        "worst": [],
    }
    if actual.shape != expected.shape:
        if {actual.shape, expected.shape} != {(), (1,)}:
            return output
        actual = actual.reshape(expected.shape)
    selection = Selection(expected.shape, mask)
    figures, worst = _measure(actual, expected, selection, rtol, atol)
    if mask is not None:
        output["masked"] = expected.size - selection.count
    output["outcome"] = "mismatch" if figures["mismatched"] else "pass"
    output["figures"] = figures
    output["worst"] = [_element(actual, expected, selection.positions(number)) for number in worst]
    return output


def type_name(array: Array) -> str:
    if array.dtype.kind in "SUT" or (
        array.dtype.kind == "O" and array.size and isinstance(array.flat[0], (str, bytes))
    ):
        return "string"
    return str(array.dtype.name) if number_kind(array.dtype) else str(array.dtype)


def number_kind(dtype: np.dtype[Any]) -> str:
    """One of integer, float and complex, or "". It goes by name, since numpy gives ml_dtypes' types no kind."""
    name = dtype.name  # numpy works it out each time
    if name.startswith(("int", "uint", "bool")):
        return "integer"
    return next((kind for kind in ("complex", "float") if kind in name), "")


def blocks(actual: Array, expected: Array, selection: Selection, *types: type) -> Iterator[tuple[int, Array, Array]]:
    """Flat, widened pieces in row-major order, whatever the strides and byte order. They are not to be written.

    Each comes with the number of its first element in the selection.
    """
    masks = () if selection.is_whole else (selection.flags(),)
    pieces: Any = np.nditer(
        (actual, expected, *masks),
        flags=("external_loop", "buffered", "zerosize_ok", "refs_ok"),
        op_dtypes=(*types, *(mask.dtype for mask in masks)),
        casting="unsafe",
        order="C",
        buffersize=BLOCK,
    )
    start = 0
    for piece in pieces:
        got, wanted = (piece[0][piece[2]], piece[1][piece[2]]) if masks else piece
        if len(got):
            yield start, got, wanted
            start += len(got)


def _as_array(value: Any) -> Array:
    array: Array = np.asarray(value)
    if array.dtype.kind == "O" and array.size and all(isinstance(item, (float, np.inexact)) for item in array.flat):
        return np.array(array.tolist())
    return array


def _element(actual: Array, expected: Array, position: int) -> dict[str, Any]:
    index = tuple(map(int, np.unravel_index(position, expected.shape)))
    return {"index": list(index), "actual": _text(actual[index]), "expected": _text(expected[index])}


def _text(value: Any) -> str:
    """Text that JSON can carry, whatever bytes the value held."""
    raw = value if isinstance(value, bytes) else str(value).encode(errors="backslashreplace")
    return raw[:200].decode(errors="backslashreplace").replace("\0", "\\x00")


def _measure(
    actual: Array, expected: Array, selection: Selection, rtol: float, atol: float
) -> tuple[dict[str, Any], list[int]]:
    """The figures, and the numbers of the worst mismatches in the selection, worst first."""
    kinds = {number_kind(actual.dtype), number_kind(expected.dtype)}
    tally = _Tally(selection.count, rtol, atol, exact=kinds == {"integer"})
    types: list[type]
    if "" in kinds:
        add, types = tally.add_objects, [object, object]
    elif tally.exact:
        add, types = tally.add_integers, [_widest_integer(actual), _widest_integer(expected)]
    else:
        add, types = tally.add_floats, [np.complex128 if "complex" in kinds else np.float64] * 2
    with np.errstate(all="ignore"):
        for block in blocks(actual, expected, selection, *types):
            add(*block)
        return tally.figures(numeric="" not in kinds), [number for _, number in tally.worst]


def _widest_integer(array: Array) -> type:
    return np.uint64 if array.dtype.kind == "u" else np.int64


class _Tally:
    """The figures of the blocks so far. Each `add` method takes a block and the number of its first element."""

    def __init__(self, total: int, rtol: float, atol: float, exact: bool) -> None:
        self.total, self.rtol, self.atol, self.exact = total, rtol, atol, exact
        self.mismatched = self.finite = self.misplaced = self.nans = self.infinities = 0
        self.max_abs = self.used = 0.0
        self.max_rel = -math.inf  # until an expected value is not zero
        self.similarity = Similarity()
        self.worst: list[tuple[float, int]] = []  # tolerance used and number
        # Reused, since malloc may hand a freed block back to the system and fault it in again, which triples the time.
        self._diff, self._size, self._ratio = _aligned_rows(3, min(total, BLOCK))

    def add_objects(self, start: int, actual: Array, expected: Array) -> None:
        wrong = np.array([_as_str(got) != _as_str(wanted) for got, wanted in zip(actual, expected)], dtype=bool)
        self._add_mismatches(start, wrong, np.full(len(wrong), math.inf), math.inf)

    def add_integers(self, start: int, actual: Array, expected: Array) -> None:
        # In halves, because float64 cannot hold 64 bits and their difference may not fit an integer.
        high = (actual >> 32).astype(np.float64) - (expected >> 32)
        low = (actual & 0xFFFFFFFF).astype(np.float64) - (expected & 0xFFFFFFFF)
        diff = np.abs(high * 2.0**32 + low)
        self.finite += len(diff)
        peak, wanted = float(diff.max()), expected.astype(np.float64)
        self.similarity.add(actual.astype(np.float64), wanted, diff, peak)
        self._add(start, diff, peak, np.abs(wanted))

    def add_floats(self, start: int, actual: Array, expected: Array) -> None:
        diff, size = self._diff[: len(actual)], self._size[: len(actual)]
        np.abs(np.subtract(actual, expected, out=diff if actual.dtype == diff.dtype else None), out=diff)
        np.abs(expected, out=size)
        peak = float(diff.max())
        if math.isfinite(peak):
            self.finite += len(diff)
            self.similarity.add(actual, expected, diff, peak)
            self._add(start, diff, peak, size)
            return
        finite = np.isfinite(actual) & np.isfinite(expected)
        special = np.flatnonzero(~finite)
        got, wanted = actual[special], expected[special]
        self.finite += len(diff) - len(special)
        self.nans += int(np.count_nonzero(np.isnan(got)))
        self.infinities += int(np.count_nonzero(np.isinf(got) & ~np.isnan(got)))
        diff[special] = size[special] = 0
        misplaced = special[(got != wanted) & ~(np.isnan(got) & np.isnan(wanted))]
        self.misplaced += len(misplaced)
        peak = float(diff.max())
        self.similarity.add(actual[finite], expected[finite], diff, peak)
        self._add(start, diff, peak, size, misplaced)

    def _add(self, start: int, diff: Array, peak: float, size: Array, misplaced: Array | None = None) -> None:
        """Count one block from |actual - expected|, its largest value, |expected| and its wrong NaNs and infinities."""
        self.max_abs = max(self.max_abs, peak)
        ratio = np.divide(diff, size, out=self._ratio[: len(diff)])
        relative = float(ratio.max())
        if not math.isfinite(relative):
            ratio[size == 0] = -math.inf
            relative = float(np.fmax.reduce(ratio, initial=-math.inf))
        self.max_rel = max(self.max_rel, relative)

        size *= self.rtol
        allowed = np.add(size, self.atol, out=size)
        used = float(np.divide(diff, allowed, out=ratio).max())
        if math.isnan(used):  # 0 / 0 and inf / inf pass; 0 * inf allows nothing
            allowed = np.fmax(allowed, 0)
            ratio = np.fmax(diff / allowed, 0)
            used = float(ratio.max())
        if misplaced is not None and len(misplaced):
            ratio[misplaced] = used = math.inf
        self.used = max(self.used, used)
        if self.exact and peak:
            self._add_mismatches(start, diff > 0, ratio, used)
        elif used > 1:
            self._add_mismatches(start, ratio > 1, ratio, used)

    def _add_mismatches(self, start: int, wrong: Array, ratio: Array, used: float) -> None:
        self.mismatched += int(np.count_nonzero(wrong))
        if len(self.worst) == WORST:
            if used <= self.worst[-1][0]:
                return
            wrong = wrong & (ratio > self.worst[-1][0])
        positions = wrong.nonzero()[0]
        if len(positions) > 100 * WORST:  # too many to sort
            ranks = ratio[positions]
            positions = positions[ranks >= np.partition(ranks, -WORST)[-WORST]]
        positions = positions[(-ratio[positions]).argsort(kind="stable")[:WORST]]
        self.worst += zip(ratio[positions].tolist(), (positions + start).tolist())
        self.worst = sorted(self.worst, key=lambda element: -element[0])[:WORST]

    def figures(self, numeric: bool) -> dict[str, Any]:
        # With no finite pair to measure, a difference of 0 would make a failure look exact.
        measured = numeric and (self.finite > 0 or not self.mismatched)
        # Like numpy: zeros in the expected output are left out, unless there is nothing else.
        max_rel = self.max_rel if self.max_rel >= 0 else math.inf if self.max_abs else 0.0
        rms = self.similarity.rms_error(self.finite) if self.finite else 0.0
        # Those of the finite pairs alone would make a misplaced NaN look harmless.
        has_similarity = self.finite > 0 and not self.misplaced
        return {
            "mismatched": self.mismatched,
            "total": self.total,
            "mismatch_percent": 100 * self.mismatched / self.total if self.total else 0.0,
            "max_abs_diff": self.max_abs if measured else None,
            "max_rel_diff": max_rel if measured else None,
            "rms_error": min(rms, self.max_abs) if measured else None,
            "nan_count": self.nans,
            "inf_count": self.infinities,
            # No tolerance excuses a wrong integer or string.
            "tolerance_used": math.inf if self.mismatched and self.used <= 1 else self.used,
            "cosine": self.similarity.cosine if has_similarity else None,
            "snr_db": self.similarity.snr_db if has_similarity else None,
        }


def _aligned_rows(count: int, length: int) -> Array:
    """Rows of float64. Long ones start on a cache line, where vector instructions are fastest."""
    if length < BLOCK:
        return np.empty((count, length))
    memory = np.empty(count * length + 8)
    return memory[-memory.ctypes.data % 64 // 8 :][: count * length].reshape(count, length)


def _as_str(value: Any) -> Any:
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value
