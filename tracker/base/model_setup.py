"""What a model is compared with and what it is fed, as people write them on the command line or in a form."""

import re
from collections.abc import Iterable
from pathlib import Path

from tracker.base.errors import UserError
from tracker.base.text import clean
from workers.protocol import Against

BACKEND = re.compile(r"[A-Za-z_][\w-]*(\.[\w-]+)*", re.ASCII)
LONGEST_NAME = 200
CHOICES = "reference, unoptimized, another model's .onnx file, backend:NAME[:DEVICE] or revision:REV"


def parse_against(text: str) -> tuple[Against, Path | None]:
    """Also gives the path of the other model, if it is one, and does not look at that."""
    kind, _, rest = text.strip().partition(":")
    if kind == "backend":
        name, _, device = rest.partition(":")
        if not BACKEND.fullmatch(name) or len(rest) > LONGEST_NAME or not device.isprintable():
            raise UserError("Name the backend to compare with, as in backend:openvino or backend:onnxruntime:cpu.")
        return Against(kind="backend", name=name, device=device), None
    if kind == "revision":
        if not rest.strip() or len(rest) > LONGEST_NAME:
            raise UserError("Name the revision to compare with, as in revision:1.28.0.")
        return Against(kind="revision", name=clean(rest.strip())), None
    if text.strip() == "reference":
        return Against(), None
    if text.strip() in ("unoptimized", "unoptimised"):
        return Against(kind="unoptimized"), None
    if text.lower().endswith(".onnx"):
        path = Path(text).expanduser()
        return Against(kind="model", name=clean(path.name, LONGEST_NAME)), path
    raise UserError(f"Cannot compare with {text!r}. Give {CHOICES}.")


def written_against(against: Against) -> str:
    """As `parse_against` takes it."""
    if against.kind == "model":
        return against.name
    return ":".join(filter(None, [against.kind, against.name, against.device]))


def parse_shapes(shapes: Iterable[str] | None) -> dict[str, tuple[int, ...]]:
    """By the name of an input, or of a free dimension, which has one size."""
    found = {}
    for text in filter(str.strip, shapes or ()):
        name, _, sizes = text.rpartition("=")
        if not (name.strip() and re.fullmatch(r"\d{1,12}([x,]\d{1,12})*", sizes.strip(), re.ASCII)):
            raise UserError(f"Cannot read the shape {text!r}. Write INPUT=1x128, or DIMENSION=128.")
        found[name.strip()] = tuple(map(int, re.split("[x,]", sizes)))
    return found


def parse_inputs(inputs: Iterable[str] | None) -> list[Path | tuple[str, Path]]:
    """Each a file, or an input's name with its file. A file's own name may hold an equals sign."""
    found: list[Path | tuple[str, Path]] = []
    for text in inputs or ():
        name, is_named, file = text.partition("=")
        found.append((name, Path(file).expanduser()) if is_named and not Path(text).exists() else Path(text))
    return found
