import json
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from tests.workers.support import floats, write_case, write_data_set
from tracker.policy.evidence import why_never_the_bug
from workers.bundles import pack_case
from workers.harness.tensors import NARROW_TYPES, read_value

HISTORIES = Path(__file__).parents[4] / "shared/histories/onnxruntime"

# Negates its input, unless the first element asks for something else.
MOODY_BACKEND = """
import os, time
poisoned = False

class prepare:
    def __init__(self, model, device): pass

    def run(self, inputs):
        global poisoned
        print(os.getpid())
        order = inputs[0][0]
        if poisoned: raise RuntimeError("device-side assert")
        if order == 1: os.abort()
        if order == 2: time.sleep(600)
        if order == 3: poisoned = True
        if order == 4: os._exit(0)
        if order == 5: return [-inputs[0]] * 2
        return [-inputs[0]]
"""

TALKATIVE_BACKEND = """
import os, stat
runs = 0

class prepare:
    def __init__(self, model, device): pass

    def run(self, inputs):
        global runs
        runs += 1
        print("run", runs, "of", int(inputs[0][0]), "seed", os.environ["ALLCLOSE_SEED"])
        os.write(2, b"on request" if stat.S_ISFIFO(os.fstat(2).st_mode) else b"ahead")
        return [-inputs[0]]
"""

THRIFTY_BACKEND = """
import numpy as np

class prepare:
    def __init__(self, model, device): self.buffer = np.zeros(1, np.float32)
    def run(self, inputs): return {"y0": np.negative(inputs[0], out=self.buffer)}
"""


@pytest.fixture
def job(bench, tmp_path_factory):
    def make(*case, job=None, **options):
        folder = write_case(tmp_path_factory.mktemp("case"), *case, **options)
        return bench.job("onnx", pack_case(folder).content, **job or {})

    return make


@pytest.mark.parametrize("backend", ["onnxruntime", "reference"])
def test_a_backend_runs_every_sort_of_value(bench, job, backend):
    words, pair = np.array(["größe", ""], object), [floats(1), floats(2, 3)]
    half, eighth = floats(1.5, -3).astype(ml_dtypes.bfloat16), floats(1.5, -3).astype(ml_dtypes.float8_e4m3fn)
    jobs = [
        job("Identity", [words], [words]),
        job("Identity", [pair], [pair]),
        job("Not", [np.array(True)], [np.array(False)]),
        job("Neg", [floats()], [floats()]),
        job("Sub", [floats(1)], [floats(4)], initializers={"w": floats(5)}),
        job("Cast", [half], [floats(1.5, -3)], to=onnx.TensorProto.FLOAT),
        job("Cast", [floats(1.5, -3)], [half], to=onnx.TensorProto.BFLOAT16),
        job("Cast", [floats(1.5, -3)], [eighth], to=onnx.TensorProto.FLOAT8E4M3FN, opset=19, ir_version=9),
    ]
    wrong = [job("Identity", [pair], [pair[:1]]), job("Cast", [floats(1.5, 3)], [half], to=onnx.TensorProto.BFLOAT16)]
    *results, short, off = bench.run(*jobs, *wrong, backend=backend)
    assert [(result.outcome, result.reason) for result in results] == [("pass", "")] * len(jobs)
    assert (short.outcome, off.outcome, off.figures.max_abs_diff) == ("shape", "mismatch", 6)
    assert off.outputs[0].dtype == "bfloat16"


def test_onnxruntime_tells_unsupported_from_error_and_checks_every_data_set(bench, job, tmp_path):
    two_sets = write_case(tmp_path / "case", "Neg", [floats(1)], [floats(-1)])
    write_data_set(two_sets / "test_data_set_1", [floats(1, 2)], [floats(-1, -2.5)])
    *unsupported, error, second = bench.run(
        job("Neg", [floats(1)], [floats(-1)], ir_version=99),
        job("Neg", [floats(1)], [floats(-1)], opset=99),
        job("Relu", [np.ones(1, np.int16)], [np.ones(1, np.int16)]),
        job("Add", [floats(1, 2), floats(1, 2, 3)], [floats(1)]),
        bench.job("onnx", pack_case(two_sets).content),
    )
    assert [result.outcome for result in unsupported] == ["unsupported"] * 3
    assert error.outcome == "error" and error.error_type in error.reason
    assert (second.outcome, second.figures.mismatched, second.figures.total) == ("mismatch", 1, 2)
    assert [output.name for output in second.outputs] == ["test_data_set_0/y0", "test_data_set_1/y0"]
    assert "onnxruntime" in second.fingerprint and "onnx" not in second.fingerprint


@pytest.mark.parametrize(
    ("environment", "reason"),
    [
        ({"device": "rocm"}, "no provider for rocm"),
        ({"device": "azure"}, "Neg ran on the CPU"),  # the CPU wheel has this provider, but it takes no ordinary node
        ({"backend": "missing.backend"}, "No module named 'missing'"),
    ],
)
@pytest.mark.slow
def test_a_backend_or_device_that_is_not_there_is_no_evidence(bench, job, environment, reason):
    for result in bench.run(*[job("Neg", [floats(1)], [floats(-1)]) for _ in range(2)], **environment):
        assert result.outcome == "inconclusive" and reason in result.reason


def test_cases_share_a_process_but_never_the_blame(bench, job, repository):
    orders = [0, 0, 3, 0, 1, 0, 5, 4, 2, 0]
    jobs = [job("Neg", [floats(n)], [floats(-n)], job={"timeout": 0.3 if n == 2 else 60}) for n in orders]
    fresh = [job("Neg", [floats(0)], [floats(0)], job={"fresh": True}) for _ in range(2)]
    results = bench.run(*jobs, *fresh, source=repository.commit({"moody.py": MOODY_BACKEND}), backend="moody")
    assert [result.outcome for result in results] == [
        *("pass", "pass", "pass", "pass", "crash", "pass", "shape", "error", "timeout", "pass", "pass", "pass")
    ]
    assert results[0].log == results[1].log == results[2].log != results[3].log
    assert len({result.log for result in results[-3:]}) == 3
    assert [result.fresh for result in results[-3:]] == [False, True, True]


def test_a_case_that_starts_ahead_runs_once_and_keeps_its_own_result_and_log(bench, job, repository):
    cases = [(1000, -1000), (2, 5), (3, -3)]
    jobs = [job("Neg", [floats(given)], [floats(wanted)], job={"seed": 7}) for given, wanted in cases]
    jobs.append(jobs[-1].model_copy(update={"id": 1000, "seed": 8}))
    jobs.append(job("Neg", [floats(4)], [floats(-4)], job={"seed": 9, "fresh": True}))
    results = bench.run(*jobs, source=repository.commit({"talkative.py": TALKATIVE_BACKEND}), backend="talkative")
    assert [(result.outcome, result.log) for result in results] == [
        ("pass", "run 1 of 1000 seed 7\non request"),
        ("mismatch", "run 2 of 2 seed 7\nahead"),
        ("pass", "run 3 of 3 seed 7\nahead"),
        ("pass", "run 4 of 3 seed 8\nahead"),
        ("pass", "run 1 of 4 seed 9\non request"),
    ]


def test_a_case_that_may_have_killed_a_runner_never_starts_ahead(bench, job, repository):
    jobs = [job("Neg", [floats(1)], [floats(-1)]) for _ in range(2)]
    bench.queue(*jobs, source=repository.commit({"talkative.py": TALKATIVE_BACKEND}), backend="talkative")
    bench.batches[0].announce = [jobs[1].id]
    bench.runner.work(1)
    assert bench.results[jobs[1].id].log.endswith("on request")


def test_an_output_is_kept_before_the_next_data_set_writes_over_it(bench, repository, tmp_path):
    case = write_case(tmp_path / "case", "Neg", [floats(1)], [floats(-2)])
    write_data_set(case / "test_data_set_1", [floats(2)], [floats(-2)])
    source = repository.commit({"thrifty.py": THRIFTY_BACKEND})
    [result] = bench.run(bench.job("onnx", pack_case(case).content), source=source, backend="thrifty")
    assert [output.outcome for output in result.outputs] == ["mismatch", "pass"]


@pytest.mark.parametrize("element_type", NARROW_TYPES, ids=lambda number: NARROW_TYPES[number].name)
def test_every_code_of_a_narrow_type_reads_as_ml_dtypes_has_it(element_type):
    name, bits, *_ = NARROW_TYPES[element_type]
    values = np.arange(2**bits + 1).astype("u2" if bits == 16 else "u1")
    values[-1] = 1
    values = values.view(getattr(ml_dtypes, name))
    tensor = read_value(memoryview(numpy_helper.from_array(values).SerializeToString()), "tensor")
    assert tensor.element_type == element_type
    np.testing.assert_array_equal(tensor.array(), values.astype(np.float32))


@pytest.mark.skipif(not HISTORIES.exists(), reason="needs the recorded histories")
def test_real_bugs_give_their_recorded_outcomes(bench):
    truth = json.loads((HISTORIES / "truth.json").read_text())
    jobs = [
        bench.job("onnx", pack_case(HISTORIES / name).content, rtol=case["rtol"], atol=case["atol"])
        for name, case in truth.items()
    ]
    results = bench.run(*jobs)
    release = results[0].fingerprint["onnxruntime"]
    wanted = [span["result"] for case in truth.values() for span in case["spans"] if release in span["releases"]]
    if not wanted:
        pytest.skip(f"onnxruntime {release} has no record")
    seen = [(result.outcome, result.figures and result.figures.mismatched) for result in results]
    assert seen == [(result["outcome"], result.get("mismatched")) for result in wanted]


@pytest.mark.parametrize(
    ("given", "expected", "reason"),
    [
        ("int32", "int64", "y0 is int32, not int64."),
        ("float16", "float32", "y0 is float16, not float32."),
        ("float32", "float64", "y0 is float32, not float64."),
        ("bool", "uint8", "y0 is bool, not uint8."),
    ],
)
@pytest.mark.slow
def test_an_output_of_another_element_type_fails(bench, job, given, expected, reason):
    [result] = bench.run(job("Identity", [np.ones(2, given)], [np.ones(2, expected)]), backend="reference")
    assert (result.outcome, result.reason) == ("shape", reason)


def test_a_model_that_does_not_load_cannot_be_the_bug(bench, job):
    [result] = bench.run(job("NoSuchOperator", [floats(1)], [floats(1)]))
    assert (result.outcome, why_never_the_bug(result.reason)) == ("error", "the model did not load")
