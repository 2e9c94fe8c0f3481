"""Makes a reduced case ready for a bug report, with a few words on it and a script that shows the failure."""

import json
import os
import shlex
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from tracker.base.errors import UserError
from tracker.base.text import count
from tracker.cli.console import plain
from tracker.cli.diff import summary
from tracker.cli.diff.request import can_create
from workers.harness.onnx_case import MODEL, REFERENCE_MODEL, SETTINGS
from workers.machine.cache import remove

if TYPE_CHECKING:
    from tracker.cli.diff.comparison import Comparison

SCRIPT, README = "repro.py", "README.md"
SCRIPT_TEXT = '''\
"""Runs model.onnx on the stored inputs, and compares its outputs with the expected ones."""

import os

import numpy as np
import onnx

os.chdir(os.path.dirname(os.path.abspath(__file__)))


def read(role, count):
    tensors = [onnx.load_tensor(f"test_data_set_0/{{role}}_{{number}}.pb") for number in range(count)]
    return {{tensor.name: onnx.numpy_helper.to_array(tensor).copy() for tensor in tensors}}


inputs, expected = read("input", {inputs}), read("output", {outputs})

{run}

for actual, (name, wanted) in zip(map(np.asarray, outputs), expected.items()):
    assert actual.size == wanted.size == 1 or actual.shape == wanted.shape, f"{{name}} has the shape {{actual.shape}}"
    if "float" in wanted.dtype.name:  # compared in double precision, so that the check itself does not round
        actual, wanted = actual.astype(np.float64), wanted.astype(np.float64)
        np.testing.assert_allclose(actual, wanted, rtol={rtol!r}, atol={atol!r}, err_msg=name)
    else:
        np.testing.assert_array_equal(actual, wanted, err_msg=name)
print("The outputs are as expected.")
'''


def check_folder(folder: Path) -> Path:
    """Refuses it at once, so that no comparison is made in vain."""
    try:
        if os.path.lexists(folder) and (not folder.is_dir() or any(folder.iterdir())):
            raise UserError(f"{folder} exists, and is not an empty folder. Give --reduce a new one.")
    except OSError as error:
        raise UserError(f"Cannot write to {folder}: {error.strerror}.") from error
    if not can_create(folder):
        raise UserError(f"Cannot write to {folder}. Give --reduce another folder.")
    return folder


def deliver(draft: Path, folder: Path, comparison: "Comparison") -> None:
    """Adds to a draft in ONNX's test-data layout, and copies all of it or none."""
    if script := _script(draft, comparison):
        (draft / SCRIPT).write_text(script, "utf-8")
    (draft / README).write_text(_readme(draft, comparison, has_script=bool(script)), "utf-8")
    check_folder(folder)
    try:
        shutil.copytree(draft, folder, dirs_exist_ok=True)
    except BaseException:
        for each in draft.iterdir():
            remove(folder / each.name)
        raise


def _script(draft: Path, comparison: "Comparison") -> str:
    """Empty if the backend cannot say how it runs a model, or the model takes or gives more than tensors."""
    from workers.bundles import read_graph

    graph, lines = read_graph(draft / MODEL).graph, comparison.subject.as_python
    if not lines or any(value.type.WhichOneof("value") != "tensor_type" for value in (*graph.input, *graph.output)):
        return ""
    run = comparison.request.without_secrets("\n".join(lines))
    tolerance = json.loads((draft / SETTINGS).read_text())
    return SCRIPT_TEXT.format(inputs=len(graph.input), outputs=len(graph.output), run=run, **tolerance)


def _readme(draft: Path, comparison: "Comparison", has_script: bool) -> str:
    """What came from the model is in an indented block, where Markdown takes it as text."""
    request, minimal = comparison.request, comparison.findings.minimal
    facts = [*summary.setup(comparison), summary.machine(), *summary.outputs(comparison), *summary.causes(comparison)]
    files = {
        MODEL: f"{count(minimal.nodes if minimal else 0, 'node')}, cut out of the model",
        "test_data_set_0": "the values that they get in the whole model, and the reference's outputs for them",
        SETTINGS: "the tolerance at which they fail",
        REFERENCE_MODEL: "the same part of the reference model",
        SCRIPT: "shows the failure, and needs only numpy, onnx and the runtime",
    }
    variables = [f"{name}={shlex.quote(value)}" for name, value in request.environment.variables.items()]
    run = request.without_secrets(" ".join([*variables, "python", SCRIPT]))
    lines = [
        "# A small model that fails",
        "",
        "`allclose diff` found this in the whole model:",
        "",
        f"    {plain(summary.headline(comparison))}",
        *(f"    {fact.label:{summary.LABEL_WIDTH}}{plain(fact.text)}" for fact in facts),
        "",
        "This folder is in ONNX's test-data layout.",
        "",
        *(f"- `{name}`: {meaning}." for name, meaning in files.items() if (draft / name).exists()),
        *(["", "To see the failure:", "", f"    {plain(run)}"] if has_script else []),
    ]
    return "\n".join(lines) + "\n"
