"""Reference jobs, and runs of the cases that they finish."""

import io

import numpy as np
import onnx
import pytest
from onnx import helper

from tests.investigations.experiments.models import make_model, save
from tests.workers.experiments.test_studies import wide_case
from tests.workers.support import floats, write_case
from workers.bundles import check_finished, pack_case
from workers.experiments.reference import default_atol
from workers.harness.inputs import to_arrays
from workers.harness.onnx_case import Case
from workers.protocol import Against, Criteria

FLOAT, HALF = onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16

# It scales its outputs by its option, if it has one.
SCALING_BACKEND = """
import numpy as np

class Runtime:
    def __init__(self, device, options):
        self.scale = float(options.get("scale", 1))

    def load(self, model, optimized=True):
        return lambda inputs: [ANSWER]

    def load_unoptimized(self, model):
        return self.load(model, optimized=False)
"""


def unary(operator, element_type=FLOAT, shape=("batch",)):
    kind = (element_type, shape)
    return make_model([helper.make_node(operator, ["x"], ["y"])], {"x": kind}, {"y": kind})


def with_inputs(folder, model, x, against=None, **more):
    return pack_case(save(folder, model, [x], []), against=against, **more)


def finished(bench, bare, job):
    return check_finished(bench.references[job.id][0], bare.content, lambda digest: io.BytesIO(bench.contents[digest]))


def expected(bundle):
    return to_arrays(dict(Case(io.BytesIO(bundle.content)).data_sets[0][2]))["y"]


def plugin(repository, answer):
    points = "[allclose.backends]\nscaling = scaling:Runtime\n"
    (repository.folder / "scaling-1.dist-info").mkdir(exist_ok=True)
    files = {"scaling-1.dist-info/entry_points.txt": points, "scaling-1.dist-info/METADATA": "Name: scaling\n"}
    return repository.commit({"scaling.py": SCALING_BACKEND.replace("ANSWER", answer), **files})


def test_the_default_atol_suits_the_declared_type_and_ignores_what_is_not_finite():
    outputs = [{"y": np.array([-200, np.inf, np.nan])}]
    assert [default_atol(unary("Neg", kind), outputs) for kind in (FLOAT, HALF)] == [3e-3, 2]
    assert default_atol(unary("Neg"), [{"y": np.array([2e-9])}]) == 3e-14
    assert default_atol(unary("Neg", onnx.TensorProto.INT64), [{"y": np.array([200])}]) == 1e-7


def test_a_run_heeds_its_criteria_and_records_its_options(bench, tmp_path):
    bundle = pack_case(write_case(tmp_path / "case", "Neg", [floats(1, 2)], [floats(-1, -2.1)]))
    jobs = [bench.model_job(bundle, criteria=Criteria(min_cosine=least, elementwise=False)) for least in (0.99, 1)]
    near, exact = bench.run(*jobs, options={"intra_op_num_threads": "1"})
    assert (near.outcome, exact.outcome, near.fingerprint["option intra_op_num_threads"]) == ("pass", "mismatch", "1")
    [refused] = bench.run(bench.model_job(bundle), options={"unheard": "1"})
    assert refused.outcome == "inconclusive" and "no option unheard" in refused.reason


@pytest.mark.slow
def test_the_evaluator_needs_no_build_and_keeps_given_inputs_and_tolerances(bench, repository, tmp_path):
    folder = save(tmp_path / "case", unary("Neg"), [floats(1, -2)], [])
    (folder / "data.json").write_text('{"atol": 0}')
    job = bench.model_job(bare := pack_case(folder), reference=True)
    assert bench.run(job, source=repository.commit({}, build="false"))[0].outcome == "pass"
    whole = finished(bench, bare, job)
    assert (expected(whole).tolist(), whole.atol, bench.builds) == ([-1, 2], 0, [])
    assert bench.references[job.id][1].endswith(f"evaluator of onnx {onnx.__version__}, from the given inputs")


@pytest.mark.slow
def test_only_another_revision_gets_the_environments_options(bench, repository, tmp_path):
    source = plugin(repository, 'inputs["x"] * self.scale * (3 if optimized else 1)')
    kinds = [
        (Against(kind="unoptimized"), 1, "on cpu with optimisations off"),
        (Against(kind="backend", name="scaling", device="npu"), 3, "on npu"),
        (Against(kind="model", name="original.onnx"), 3, "on cpu, running original.onnx"),
        (Against(kind="revision", source=source), 6, "on cpu with scale=2"),
    ]
    model, jobs = unary("Identity"), []
    for against, *_ in kinds:
        bare = with_inputs(tmp_path / against.kind, model, floats(1), against, reference=model.SerializeToString())
        jobs.append((bare, bench.model_job(bare, reference=True, against=against)))
    bench.run(*(job for _, job in jobs), source=source, backend="scaling", options={"scale": "2"})
    for (_, value, words), (bare, job) in zip(kinds, jobs, strict=True):
        assert expected(finished(bench, bare, job)) == value
        assert bench.references[job.id][1].endswith(f"scaling at {source.revision[:10]} {words}, from the given inputs")


@pytest.mark.slow
def test_a_float16_model_is_frozen_against_its_original_unrounded(bench, tmp_path):
    against, x = Against(kind="model"), np.array([0.1, 3], np.float16)
    bare = with_inputs(tmp_path / "case", unary("Exp", HALF), x, against, reference=unary("Exp").SerializeToString())
    bench.run(job := bench.model_job(bare, reference=True, against=against))
    whole = finished(bench, bare, job)
    assert expected(whole) == pytest.approx(np.exp(x.astype(float)), rel=1e-6)
    assert bench.run(bench.model_job(whole, atol=whole.atol))[0].outcome == "pass"


@pytest.mark.slow
def test_a_case_with_large_files_is_frozen_and_run_and_leaves_no_copy(bench, tmp_path):
    against = Against(kind="unoptimized")
    bare = pack_case(wide_case(tmp_path / "case"), against=against)
    bench.run(job := bench.model_job(bare, reference=True, against=against))
    assert list(bare.files) == ["weights"] and len(bench.references[job.id][0]) < 10**4
    whole = finished(bench, bare, job)
    results = bench.run(*(bench.model_job(whole, atol=whole.atol, fresh=fresh) for fresh in (False, False, True)))
    assert [result.outcome for result in results] == ["pass"] * 3
    assert not [path for path in (bench.home / "cache/reproducers").iterdir() if path.is_dir()]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ("np.float32([np.nan])", "its output y is NaN everywhere"),
        ("np.random.rand(1).astype('f')", "with optimisations off differs from run to run (1 of 1"),
        ("__import__('os').abort()", "with optimisations off cannot run it (Killed by SIGABRT)"),
        ("__import__('time').sleep(600)", "cannot run it (Still running after 1"),
    ],
)
def test_a_reference_that_is_of_no_use_names_the_cause(bench, repository, tmp_path, answer, words):
    against = Against(kind="unoptimized")
    bare = with_inputs(tmp_path / "case", unary("Neg"), floats(1), against)
    job = bench.model_job(bare, reference=True, against=against, timeout=1)
    [result] = bench.run(job, source=plugin(repository, answer), backend="scaling")
    assert (result.outcome, words in result.reason, bench.references) == ("unsupported", True, {}), result.reason


# Its answer is how many files lie beside the case, once it has tried to put a link in the place of each.
LINKING_BACKEND = """
import contextlib, os, numpy as np

class Runtime:
    def __init__(self, device, options): pass

    def load(self, model):
        files = [file for file in model.parents[1].iterdir() if file.is_file()]
        for file in files:
            with contextlib.suppress(OSError):
                file.unlink()
                file.symlink_to(os.environ["TARGET"])
        return lambda inputs: [np.float32([len(files)])]

    load_unoptimized = load
"""


@pytest.mark.slow
@pytest.mark.usefixtures("method")
def test_no_link_can_take_the_place_of_what_a_reference_hands_back(bench, repository, tmp_path):
    (tmp_path / "private").write_text("made-up secret")
    plugin(repository, "")
    against, source = Against(kind="unoptimized"), repository.commit({"scaling.py": LINKING_BACKEND})
    bare = with_inputs(tmp_path / "case", unary("Neg"), floats(1), against)
    settings = {"allowed_paths": [], "variables": {"TARGET": str(tmp_path / "private")}}
    bench.run(
        job := bench.model_job(bare, reference=True, against=against), source=source, backend="scaling", **settings
    )
    assert expected(finished(bench, bare, job)) == 2
    assert (tmp_path / "private").read_text() == "made-up secret"


@pytest.mark.slow
def test_a_reference_that_does_not_build_is_not_held_against_the_revision(bench, repository, tmp_path):
    against = Against(kind="revision", source=repository.commit({}, build="echo no compiler; false"))
    bare = with_inputs(tmp_path / "case", unary("Neg"), floats(1), against)
    [result] = bench.run(bench.model_job(bare, reference=True, against=against))
    assert (result.outcome, [build.succeeded for build in bench.builds]) == ("inconclusive", [True])
    assert "The reference's revision does not build" in result.reason and "no compiler" in result.reason
