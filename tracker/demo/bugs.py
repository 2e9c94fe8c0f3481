"""Real ONNX Runtime bugs, each as a small model whose expected output numpy computes."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tracker.demo import models


@dataclass(frozen=True)
class Bug:
    build: Callable[[], models.Example]
    title: str
    description: str
    known_bad: str  # a release on which it fails
    upstream_number: int | None  # in microsoft/onnxruntime; matched by symptom (model-labelled)
    kind: Literal["mismatch", "crash"] = "mismatch"
    rtol: float = 1e-3
    atol: float = 1e-5

    @property
    def name(self) -> str:
        return self.build.__name__

    def write(self, folder: Path) -> None:
        """Write the reproducer into `folder`, in ONNX's test-data layout."""
        self.build().write(folder, self.name, self.rtol, self.atol)


BUGS = [
    Bug(
        models.avgpool_same_end_pad,
        title="AveragePool with SAME padding divides by the wrong count at the end of an axis",
        description=(
            "With `count_include_pad` set, every window should be divided by the whole kernel size. "
            "Under `auto_pad=SAME_LOWER`, the windows that reach past the end of the axis are divided by less, "
            "so the last rows come out too large."
        ),
        known_bad="1.21.0",
        upstream_number=24681,
    ),
    Bug(
        models.pad_maxpool_fusion,
        title="Fusing Pad into MaxPool loses the zeros of the padding",
        description=(
            "A Pad with zeros feeds a 3x3 MaxPool, and every input is negative, so the border should be 0. "
            "The optimizer folds the Pad into MaxPool's own padding, which never wins a maximum, "
            "and the border comes out negative."
        ),
        known_bad="1.22.0",
        upstream_number=24737,
    ),
    Bug(
        models.pad_avgpool_fusion,
        title="Fusing Pad into AveragePool leaves the padding out of the average",
        description=(
            "A Pad with zeros feeds a 3x3 AveragePool, so the zeros should count toward each average. "
            "Once the optimizer folds the two together they no longer do, and the border comes out too large."
        ),
        known_bad="1.19.2",
        upstream_number=22177,
    ),
    Bug(
        models.min_nan_scalar,
        title="Min drops a NaN when the other operand has one element",
        description=(
            "The minimum of NaN and a number should be NaN, as it is in numpy. "
            "When the number is broadcast from a one-element tensor, Min returns the number and the NaN is lost."
        ),
        known_bad="1.18.1",
        upstream_number=21455,
    ),
    Bug(
        models.layernorm_large_mean,
        title="LayerNormalization is inaccurate, then NaN, as a row's mean grows",
        description=(
            "Four rows differ only by a constant, so all four should normalize to the same values. "
            "The row near 4,000 is visibly off, and the row near 40,000 is all NaN."
        ),
        known_bad="1.25.0",
        upstream_number=28463,
    ),
    Bug(
        models.gemm_identity_transpose,
        title="A Transpose that changes nothing still transposes the input of a fused Gemm",
        description=(
            "A Transpose with `perm=[0, 1]` leaves its input as it is, and feeds a MatMul and an Add. "
            "The optimizer fuses the three into one Gemm that does transpose the input, so every element is wrong."
        ),
        known_bad="1.29.0",
        upstream_number=32228,
    ),
    Bug(
        models.mod_int_min_crash,
        title="Mod of the smallest int32 by -1 kills the process",
        description=(
            "The remainder of -2147483648 by -1 is 0, but the quotient does not fit an int32. "
            "On x86-64 the division traps, and the whole process dies with SIGFPE."
        ),
        known_bad="1.30.0",
        upstream_number=None,
        kind="crash",
    ),
    Bug(
        models.reducesum_f32_long,
        title="ReduceSum drifts on a long float32 tensor",
        description=(
            "The sum of 8,388,608 copies of 0.1 should be about 838,861. "
            "Rounding errors pile up as the total grows, by an amount that may depend on the processor."
        ),
        known_bad="1.25.0",
        upstream_number=28450,
    ),
    Bug(
        models.dft_length_ten,
        title="DFT of length 10 misses the tolerance of ONNX's conformance suite",
        description=(
            "Some parts of this spectrum should be zero, and come out as rounding noise far above the suite's "
            "absolute tolerance. The same symptom is reported in onnx/onnx#4798."
        ),
        known_bad="1.22.0",
        upstream_number=None,
        atol=1e-7,
    ),
]
