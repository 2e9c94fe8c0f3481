import base64
import io
import zipfile

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

from tests.investigations.experiments.models import BACKEND, answer, argmax_case, deep_case, make_model, save
from workers.bundles import check_finished, lay_out, pack_case
from workers.experiments.study import Failure
from workers.protocol import Against, Findings, Outcome
from workers.shared.sides import RunError, Side

FLOAT = onnx.TensorProto.FLOAT

# onnx's evaluator, with a fault in one operator.
SHAKY_BACKEND = """
import os
import numpy as np
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

class Relu(OpRun):
    op_domain = ""
    def _run(self, x): FAULT

class prepare:
    def __init__(self, model, device):
        evaluator = ReferenceEvaluator(model, new_ops=[Relu])
        self.run = lambda feeds: evaluator.run(None, dict(zip(evaluator.input_names, feeds)))
"""


def study(folder, references=("reference",)):
    """In this process, with the planted backend as the subject."""

    def evaluate(name, path, inputs, optimize=True):
        model = onnx.load(path)
        if name == "reference":
            values = ReferenceEvaluator(model).run(None, inputs)
        else:
            values = answer(model, inputs.values(), faulty=name == "subject")
        return dict(zip((output.name for output in model.graph.output), values, strict=True))

    def open_side(name, path):
        if name == "revision":
            raise RunError(Outcome.INCONCLUSIVE, "The revision does not build.")
        return Side(path, lambda *given, **more: evaluate(name, *given, **more), name)

    (folder / "case.zip").write_bytes(pack_case(folder).content)
    lay_out(folder / "case.zip", folder / "laid")
    findings = Failure(folder / "laid", {"rtol": 0, "atol": 0}, open_side, folder).findings(references)
    return Findings(**{name: value for found in findings for name, value in found.items()})


def operators(minimal):
    model = zipfile.ZipFile(io.BytesIO(base64.b64decode(minimal.bundle))).read("model.onnx")
    return [node.op_type for node in onnx.ModelProto.FromString(model).graph.node]


@pytest.mark.parametrize(
    ("rows", "names"), [([[2, 2], [3, 10]], ["select_last_index"]), ([[2, 2], [1, 10]], ["axis", "select_last_index"])]
)
def test_every_attribute_that_fits_is_named(tmp_path, rows, names):
    findings = study(argmax_case(tmp_path / "case", rows), ["revision", "reference"])
    assert [attribute.name for attribute in findings.attributes] == names


def test_nothing_is_concluded_from_a_reference_that_disputes_the_case(tmp_path):
    findings = study(argmax_case(tmp_path / "case", [[2, 2], [3, 10]], expected=[0, 0]), ["revision", "reference"])
    assert findings.attributes == []
    assert findings.obstacle == "The revision does not build, and reference disagrees with the expected outputs"


@pytest.mark.slow
def test_onnx_runtime_is_tried_without_its_optimiser(bench, tmp_path):
    """Folding the factor into the weights overflows them, though the result is of ordinary size."""
    image = (FLOAT, [1, 1, 2, 2])
    nodes = [helper.make_node("Conv", ["x", "w"], ["c"]), helper.make_node("Mul", ["c", "k"], ["y"])]
    constants = {"w": np.full((1, 1, 1, 1), 1e30, np.float32), "k": np.full((1, 1, 1), 1e10, np.float32)}
    model, x = make_model(nodes, {"x": image}, {"y": image}, constants), np.full(image[1], 1e-30, np.float32)
    cases = [save(tmp_path / str(value), model, [x], [np.full_like(x, value)]) for value in (1e10, 7, np.inf)]
    # onnx's evaluator knows no such operator, so only the unoptimised runtime can be the reference.
    model.graph.node.insert(0, helper.make_node("Gelu", ["x"], ["g"], domain="com.microsoft"))
    model.graph.node[1].input[0] = "g"
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    cases.append(save(tmp_path / "gelu", model, [x], [np.full_like(x, 5e9)]))
    results = bench.run(*(bench.model_job(pack_case(case), experiment=True) for case in cases))
    first, second, passing, gelu = (result.findings for result in results)
    assert passing is None
    assert (first.optimizer, first.first_diverging.operator, first.minimal) == (True, "Mul", None)
    assert (second.optimizer, second.first_diverging) == (False, None)
    assert "with optimisations off disagrees with the expected outputs" in second.obstacle
    assert (gelu.optimizer, gelu.first_bad.op_type, operators(gelu.minimal)) == (True, "Mul", ["Conv", "Mul"])


def wide_case(folder):
    """Its MatMul has 9 MB of weights, as external data."""
    generator, vector = np.random.default_rng(0), (FLOAT, [1, 1500])
    nodes = [
        helper.make_node("Sin", ["x"], ["s"]),
        helper.make_node("MatMul", ["s", "w"], ["m"], "wide"),
        helper.make_node("Relu", ["m"], ["r"], "relu"),
        helper.make_node("Neg", ["r"], ["y"]),
    ]
    x, w = generator.standard_normal((1, 1500), np.float32), generator.standard_normal((1500, 1500), np.float32)
    model = make_model(nodes, {"x": vector}, {"y": vector}, {"w": w})
    save(folder, model, [x], [-np.maximum(np.sin(x) @ w, 0)])
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="weights")
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "outcome"), [("os.abort()", "crash"), ("raise ValueError(id(x))", "error")])
def test_crashes_and_exceptions_are_reduced(bench, repository, tmp_path, fault, outcome):
    source = repository.commit({"shaky.py": SHAKY_BACKEND.replace("FAULT", fault)})
    job = bench.model_job(pack_case(wide_case(tmp_path / "case")), experiment=True, atol=1e-3)
    [result] = bench.run(job, source=source, backend="shaky")
    assert (result.outcome, result.findings.first_diverging.name) == (outcome, "relu")
    assert operators(result.findings.minimal) == ["Relu"]


@pytest.mark.slow
def test_a_minimal_case_arrives_with_its_weights_and_fails_by_itself(bench, repository, tmp_path):
    wrong = SHAKY_BACKEND.replace("Relu", "MatMul").replace("x): FAULT", "x, w): return (1.1 * x @ w,)")
    settings = {"source": repository.commit({"shaky.py": wrong}), "backend": "shaky"}
    against = Against(kind="backend", name="onnxruntime")
    job = bench.model_job(pack_case(wide_case(tmp_path / "case")), experiment=True, atol=1e-3, against=against)
    [result] = bench.run(job, **settings)
    assert (result.findings.first_bad.node, len(result.findings.layers)) == ("wide", 4)
    minimal = pack_case(content := base64.b64decode(result.findings.minimal.bundle))
    assert len(content) > 9e6
    outcomes = [
        bench.run(bench.job("onnx", content, rtol=minimal.rtol, atol=minimal.atol), **each)[0].outcome
        for each in (settings, {})
    ]
    assert outcomes == ["mismatch", "pass"]


@pytest.mark.slow
def test_a_known_good_revision_is_the_reference_of_a_study(bench, repository, tmp_path):
    good = repository.commit({"planted.py": BACKEND.replace("faulty=True", "faulty=False")})
    bad = repository.commit({"planted.py": BACKEND})
    against = Against(kind="revision", name="good", source=good)
    bare = pack_case(deep_case(tmp_path / "deep"), against=against)
    bench.run(making := bench.model_job(bare, reference=True, against=against), source=bad, backend="planted")
    sent, origin = bench.references[making.id]
    assert origin == f"computed by planted at {good.revision[:10]} on CPU, from the given inputs"
    job = bench.model_job(check_finished(sent, bare.content, None), experiment=True, against=against)
    [result] = bench.run(job, source=bad, backend="planted")
    assert (result.findings.first_diverging.index, operators(result.findings.minimal)) == (66, ["Abs", "Sub"])
    assert [build.succeeded for build in bench.builds] == [True, True]


@pytest.mark.slow
def test_another_model_on_the_same_runtime_is_the_reference_of_a_study(bench, tmp_path):
    against, folder = Against(kind="model"), deep_case(tmp_path / "deep")
    original = (folder / "model.onnx").read_bytes()
    changed = onnx.ModelProto.FromString(original)
    changed.graph.node[66].input.reverse()
    onnx.save(changed, folder / "model.onnx")
    (folder / "reference").mkdir()
    (folder / "reference/model.onnx").write_bytes(original)
    [result] = bench.run(bench.model_job(pack_case(folder), experiment=True, against=against, atol=1e-4))
    assert (result.findings.first_bad.index, operators(result.findings.minimal)) == (66, ["Sub"])


@pytest.mark.slow
def test_a_study_that_runs_out_of_time_says_so_and_the_next_one_is_whole(bench, repository, tmp_path):
    slow = BACKEND.replace(
        "    graph = model.graph", "    graph = model.graph; import time; time.sleep(600 * (len(graph.output) > 1))"
    )
    cases = [(deep_case(tmp_path / "deep"), 6), (argmax_case(tmp_path / "argmax", [[2, 2], [3, 10]]), 60)]
    jobs = [bench.model_job(pack_case(case), experiment=True, timeout=seconds) for case, seconds in cases]
    late, whole = bench.run(*jobs, source=repository.commit({"planted.py": slow}), backend="planted")
    assert (late.outcome, late.findings.obstacle) == ("mismatch", "the 6 seconds for experiments ran out")
    assert [attribute.name for attribute in whole.findings.attributes] == ["select_last_index"]
