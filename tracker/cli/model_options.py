"""The options that say what a model is fed, compared with and held to. `diff` and `case` share them.

`tracker.base.criteria` and `tracker.base.model_setup` read their values. A command imports those in its own body.
"""

from typing import Annotated

import typer

Against = Annotated[
    str | None,
    typer.Option(
        "--against",
        metavar="AGAINST",
        help="reference, unoptimized, OTHER.onnx, backend:NAME[:DEVICE] or revision:REV. "
        "It replaces any expected outputs that come with the model.",
    ),
]
Inputs = Annotated[
    list[str] | None,
    typer.Option("--inputs", metavar="FILE", help="A .npz, or a .npy named for its input, or NAME=FILE. Repeatable."),
]
Shapes = Annotated[
    list[str] | None,
    typer.Option("--shape", metavar="INPUT=1x128", help="For random inputs; also DIMENSION=N. Repeatable."),
]
MinCosine = Annotated[
    float | None,
    typer.Option(
        "--min-cosine", metavar="C", help="The least cosine similarity. Replaces rtol and atol, unless given."
    ),
]
MinSnr = Annotated[
    float | None, typer.Option("--min-snr", metavar="DB", help="The least signal-to-noise ratio, likewise.")
]
Tolerances = Annotated[
    list[str] | None,
    typer.Option(
        "--tolerance", metavar="OUTPUT=LIMITS", help="Such as logits=rtol:0.01,atol:1e-3,min-cosine:0.99. Repeatable."
    ),
]
Mask = Annotated[str | None, typer.Option("--mask", metavar="INPUT", help="An input whose zeros mark padding.")]
