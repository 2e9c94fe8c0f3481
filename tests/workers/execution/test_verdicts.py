"""Scripts in the forms that people post, each run on a right and a wrong result by a real runner."""

import re
from typing import NamedTuple

import pytest

from tests.workers.support import Bench, Repository

# Scripts that begin with `import torch` are forks of one parent, which spares each of them these imports.
TORCH = """import numpy.testing, onnx.parser, onnx.reference.ops, onnxruntime, numpy.ma, _allclose_harness.diagnosis
class Tensor: pass
def manual_seed(seed): pass"""
FILES = {"kernel.py": "def double(x, error): return x * 2 + error"}
# ERROR stands for a bug in the runtime. The model adds it, and the script's own formula does not.
MODEL = """import torch, sys, numpy as np, onnx.parser, onnxruntime as ort
def build(body="t = Add(x, x) y = Add(t, e)", opset=17, kind="float", ir=9):
    text = f'<ir_version: {ir}, opset_import: ["" : {opset}, "com.microsoft" : 1]> g ({kind}[4] x, {kind} e)'
    return onnx.parser.parse_model(f"{text} => ({kind}[4] y) {{ {body} }}").SerializeToString()
def run(x, error=ERROR, providers=["CPUExecutionProvider"], **model):
    session = ort.InferenceSession(build(**model), providers=providers)
    return session.run(None, {"x": x, "e": np.array(error, x.dtype)})[0]
x = np.float32([1, 2, 3, 4])
"""
RESULT = MODEL + "out = run(x)\nexpected = x * 2\n"
PRINTS = [
    "print(np.allclose(out, expected))",
    "print('mismatch:', not np.array_equal(out, 2 * x) and not np.allclose(out, 2 * x))",
    "same = np.isclose(expected, out, 1e-3).all()\nprint(f'match: {same}')",
    "print('max diff: %g' % np.abs(out - 2 * x).max())",
    "def error(a, b): return float(np.max(np.abs(a - b)))\nprint('{:.1f}'.format(error(out, expected)))",
    "d = abs(out - expected).max()\nif d > 1e-3: print('too far', out[0] - expected[0], np.allclose(out[:1], 2))",
    "print('expected:', expected)\nprint('actual:', out)",
    "print('input', x)\nprint('ORT:')\nprint(out)\nprint('PyTorch:')\nprint(x + x)",
    "print(f'got {out.tolist()}, want {[2, 4, 6, 8]}')",
    "print(out)  # expected: [2. 4. 6. 8.]",
    "print(out)\n# Should be [2, 4, 6, 8] but is [2.5, 4.5, 6.5, 8.5]",
    "print('Result:', out)\nprint('Expected: [2, 4, 6, 8]')",
    "for name, y in (('numpy', 2 * x), ('ort', out)): print(name, y)",
    "for error in (0, ERROR, 0):\n    print('ref', 2 * x)\n    print('ort', run(x, error))",
    "plain = run(x, 0)\nprint('unoptimised', plain, 'optimised', out)",
    "print('PASS' if out.max() < 8.1 else 'FAIL')",
    "print('differs:', out.max() > 8.1 or np.isnan(out).any())",
    "assert out.shape == (4,) and out is not None and ort.__version__\nprint(np.allclose(out, expected))",
    "print('inputs differ', np.allclose(x, x + 1), np.allclose(out, run(x + 1)), np.allclose(out, expected))",
    "print('matches spec', np.allclose(out, 2 * x), 'or the offset', np.allclose(out, 2 * x + 0.5))",
    "for i, (a, b) in enumerate(zip(out, expected)): print(f'{i}: ort={a} numpy={b}', np.isclose(out, 4).sum())",
    "if out[0] > 2.2: print('BUG: too large')",
    "for a, b in zip(out, [2, 4, 6, 8]): print('<- wrong' if a > b + 0.1 else '')",
    "print('ORT:', out)\nprint('NumPy:', x + x)",
    "print(((out - 2 * x) ** 2).mean())",
    "print('expected', 2 * x, 'actual', out)\nprint('has the offset', np.allclose(out, 2 * x + 0.5))",
    "print('output max', out.max(), 'output min', out.min(), 'expected min', expected.min())",
    "for name, y in {'bug case': out}.items(): print(name, abs(y - expected).max())",
    "print('expected', 2 * x)\nprint('ORT', out)\nprint('numpy, with an offset', 2 * x + 0.5)",
    "wrong = 2 * x + 0.5\nprint(np.allclose(out, wrong), np.allclose(out, 2 * x))",
    "other = 2 * x + 0.5\nprint(np.allclose(out, other), np.allclose(out, expected))",
    "print('all zeros', np.allclose(out, 0), 'unchanged', np.array_equal(out, x), abs(out - expected).max())",
]
CHECKS = [
    "assert np.abs(out - expected).max() < 1e-3",
    "sys.exit(0 if np.allclose(out, expected) else 1)",
    "bad = False\nif abs(out - expected).max() > 0.01: bad = True\nsys.exit(1 if bad else 0)",
    "if not np.allclose(out, expected): raise RuntimeError('wrong')",
    "np.testing.assert_allclose(run(x, 0), expected)\nprint(np.allclose(out, expected))",
    "control = run(x, 0.5)\nnp.testing.assert_allclose(control, x + x + 0.5)\nprint(np.allclose(out, 2 * x))",
    "assert out[0] > 1\nprint('diff', abs(out - expected).max())",
    "try: assert np.isclose(out, expected).all()\nexcept AssertionError: print('oh')",
]
INVERTED = [
    "assert not np.allclose(out, expected)",
    "diff = np.abs(out - expected).max()\nassert diff > 0.1",
    "reproduced = not np.allclose(out, 2 * x)\nsys.exit(0 if reproduced else 1)",
    "def main():\n    if np.allclose(out, expected):\n        return 1\n    return 0\nraise SystemExit(main())",
    "bad = []\nif not np.allclose(out, expected): bad.append(1)\nassert bad",
    "if abs(out - expected).max() > 0.1:\n    sys.exit(0)\nsys.exit(1)",
]
DOUBTFUL = [
    "assert not np.allclose(out, 2 * x)",
    "buggy = 2 * x + 0.5\nassert np.allclose(out, buggy)",
    "np.testing.assert_allclose(out, (wrong_values := 2 * x + 0.5))",
    "assert out[0] > 2.1, 'The bug did not reproduce'",
    "reproduced = out[0] > 2.1\nsys.exit(0 if reproduced else 1)",
]
# With an error of 0.002, each passes on this basis.
BASES = {
    "np.testing.assert_allclose(out, expected, atol=0.01)\nprint('diff', abs(out - expected).max())": "assertions",
    "print(np.allclose(out, expected, atol=0.01))\nprint('ref', expected[:2], 'ort', out[:2])": "comparison",
    "h = np.float16(x)\nprint('diff', abs(run(h, kind='float16').astype('f4') - expected).max())": "comparison",
    "print(run(x / 6, 0))  # should be [0.333, 0.667, 1.0, 1.333]": "comparison",
    "print(run(x / 6, 0))  # should be [0.33, 0.67, 1.0, 1.33]": "comparison",
    "print(ort.InferenceSession(build('y = Neg(x)')).run(None, {'x': [1, 2, 3, 4], 'e': x[0, ...]}))": "reference",
    "assert not np.allclose(out, run(x + 1))": "assertions",
    "class Own:\n    def go(self): return run(x)\nassert Own().go()[0] > 1": "assertions",
    "import kernel\nfilled = np.zeros(2)\nkernel.double(filled, 0)\nassert not filled.any()": "assertions",
    "print(np.allclose(out, expected))\nassert abs(out - expected).max() < 0.01": "assertions",
    "print('equal', np.array_equal(out, expected))\nassert np.mean((out - expected) ** 2) < 1e-4": "assertions",
    "np.testing.assert_allclose(out, expected, atol=0.01)\nprint('moved by', abs(out - x * 1).max())": "assertions",
    "assert np.allclose(out, expected, atol=0.01)\nprint('tripled', np.array_equal(out, 3 * x))": "assertions",
    "assert not np.array_equal(out, x) and not np.allclose(out, 0)": "assertions",
    "assert np.isfinite(out).all()": "assertions",
    "assert out[0] < 2.1\nprint('diff', abs(out - 3 * x).max())": "assertions",
    "import unittest\nclass T(unittest.TestCase):\n    def test(self): self.assertEqual(len(out), 4)\n"
    "unittest.main()": "assertions",
    "try: run(x[:2])\nexcept Exception: pass\nelse: sys.exit(1)": "assertions",
    "print(out, np.exp(out - out.max()), np.abs(out - out.mean()))": "reference",
    "print('expected shape', x.shape, 'actual shape', out.shape)": "reference",
    "print(run(x, body='y = RandomUniformLike(x)'))": "finished",
    "import kernel\nprint(kernel.double(x, 0))": "finished",
    "import kernel\nassert kernel.double(x, 0).shape == (4,)": "shapes",
}
CUDA = "'CUDAExecutionProvider'"
REASONS = {
    "run(x, body='y = Add(x, nothing)')": ("error", "The model did not load: "),
    "run(x, opset=99)": ("unsupported", "The model did not load: "),
    "run(x, ir=99)": ("unsupported", "The model did not load: "),
    "try: run(x[:2])\nexcept Exception as e: print(e)": ("error", "The script caught an error and went on"),
    "try: run(x, body='y = Add(x, no)')\nexcept Exception: pass\nassert out[0]": ("error", "did not load"),
    f"print(np.allclose(run(x, providers=[{CUDA}]), expected))": (
        "inconclusive",
        "CUDAExecutionProvider, which is missing",
    ),
    "import kernel\ny = kernel.double(x, 0)\nassert y[0] == 2\nprint('diff', abs(y - 3 * x).max())": (
        "skipped",
        "assertion on one element",
    ),
    "import absent": ("error", "--with PACKAGE"),
    "np.load('x.npy')": ("error", "needs a file"),
    "input()": ("skipped", "waits for input"),
    "import argparse\np = argparse.ArgumentParser()\np.add_argument('m')\np.parse_args()": ("skipped", "arguments"),
}
# A runtime that is wrong only when it optimises, or always. The reference evaluator is not.
BROKEN = """import torch, onnxruntime
real = onnxruntime.capi.onnxruntime_pybind11_state.InferenceSession
right = real.run
real.run = lambda s, *a: [y + (ALWAYS or int(s.session_options.graph_optimization_level) > 0) for y in right(s, *a)]
"""
# A wrong result passes these, so its session decides.
SANITY_CHECKS = {
    "assert np.isfinite(out).all()": "assertions",
    "assert out.min() > 0 and not np.isnan(out).sum() != 0 and 0 < abs(out).max() < 100": "assertions",
    "if np.isnan(out).any(): raise ValueError": "assertions",
    "assert not np.allclose(out, 0)": "assertions",
    "np.testing.assert_array_equal(out.shape, [4])\nnp.testing.assert_array_less(out, 100)": "assertions",
    "for name, v in dict(zip('y', [out])).items(): assert np.isfinite(v).all()": "assertions",
    "print('OK' if np.isfinite(out).all() else 'FAIL')": "comparison",
    "s, f = ort.InferenceSession(build()), {'x': x, 'e': np.zeros((), 'f')}\n"
    "print(np.array_equal(s.run(None, f)[0], s.run(None, f)[0]))": "comparison",
    "assert np.allclose(out, expected, atol=2)\nprint(run(x + 1))": "assertions",
    "print(run(x + 1).tolist())\nnp.testing.assert_allclose(out, expected, atol=2)": "assertions",
    "y = run(x + 1)\nassert np.allclose(out.flatten(), 2 * x, atol=2)\nif y.max() > 10: print('big')": "assertions",
    "case = [run(x + 1)]\nprint('control', np.allclose(out, expected, atol=2))\nprint(case)": "comparison",
    "assert abs(float(out[0]) - 2) < 2 and out[1] != 0\nprint(out.flatten())": "assertions",
    "assert out[3] != 7 and out[0] != 1\nprint('diff', abs(out - 2 * x).max())": "assertions",
    "case = run(x + 1)\nassert out.argmax() == 3\nprint(case)": "assertions",
    "print(run(x + 1))\nassert np.allclose(out / out.sum(), x / 10, atol=0.2)": "assertions",
    "print(run(x + 1))\nnp.testing.assert_allclose(np.sort(out)[1:], expected[1:], atol=2)": "assertions",
    "print(run(x + 1))\nprint('PASS' if out.argmax() == 3 else 'FAIL')": "comparison",
    "import subprocess\nprint(out)\nsubprocess.run(['true'], check=True)": "reference",
}
# These speak for the values, whatever the reference says.
VALUE_CHECKS = [
    "assert np.allclose(out, expected, atol=2)\nprint(out)\nrun(x + 1)",
    "print(out.tolist())\nnp.testing.assert_allclose(out.astype('f8'), expected, atol=2)",
    "print(out)\nfor i in range(4): assert abs(out[i] - expected[i]) < 2",
    "print(out)\nassert out.argmax() == 3",
    "assert np.dot(out, expected) > 100",
    "assert out.argmax() == run(x + 1).argmax()",
    "for y in (x, x + 1): print(out := run(y), np.allclose(out, 2 * y, atol=2))\nassert out.argmax() == 3",
]
TRACED = """import torch, numpy as np, kernel
def model(x): print(np.abs(kernel.double(x, 0) - x).max())
id(model)
model(np.ones(2))
assert not any('allclose' in name for name in model.__code__.co_names)
print([name for name in globals() if 'allclose' in name])
"""


class Script(NamedTuple):
    body: str
    error: str = "0"
    start: str = RESULT
    rtol: float | None = None
    atol: float | None = None

    @property
    def text(self):
        return (self.start + self.body).replace("ERROR", self.error)


@pytest.fixture
def judge(tmp_path, monkeypatch):
    """A batch costs as much as a dozen scripts, so each test makes just one."""
    monkeypatch.setattr("workers.execution.lessons.IMPORT_LINES", re.compile(r"\Aimport torch"))

    def judge(scripts):
        source = Repository(tmp_path / "repository").commit(FILES)
        (libraries := tmp_path / "libraries").mkdir()
        (libraries / "torch.py").write_text(TORCH)
        variables = {"ALLCLOSE_PACKAGES": "kernel", "PYTHONPATH": str(libraries)}
        with Bench(tmp_path / "home", source, variables=variables) as bench:
            jobs = [bench.job("script", each.text, rtol=each.rtol, atol=each.atol) for each in scripts]
            return dict(zip(scripts, bench.run(*jobs), strict=True))

    return judge


def wanting(verdict, bodies, *terms, **named):
    return {Script(body, *terms, **named): verdict for body in bodies}


def misjudged(results, wanted):
    found = {script: f"{results[script].outcome} {results[script].basis}".strip() for script in wanted}
    return [(script.body, script.error, found[script]) for script in wanted if found[script] != wanted[script]]


def test_a_script_gets_a_verdict_or_says_why_not(judge):
    wanted = wanting("mismatch comparison", PRINTS[:1], "0.5") | wanting("pass comparison", PRINTS[:1], "3e-7")
    results = judge([*wanted, *map(Script, REASONS)])
    assert misjudged(results, wanted) == []
    for body, (outcome, words) in REASONS.items():
        result = results[Script(body)]
        assert (result.outcome, words in result.reason) == (outcome, True), (body, result.reason)


@pytest.mark.slow
def test_every_form_of_script_fails_on_a_wrong_result_and_passes_on_a_right_one(judge):
    wanted = wanting("mismatch comparison", PRINTS[1:] + CHECKS + INVERTED, "0.5")
    wanted |= wanting("pass comparison", PRINTS[1:], "3e-7") | wanting("pass comparison", INVERTED)
    wanted |= wanting("pass assertions", CHECKS)
    wanted |= wanting("skipped", DOUBTFUL, "0.5") | wanting("skipped", DOUBTFUL)
    wanted |= {Script(body, "0.002"): f"pass {basis}" for body, basis in BASES.items()}
    # A NaN fails unless it is expected.
    bodies, with_nan = [PRINTS[at] for at in (0, 3, 5, 6)], MODEL + "x[0] = np.nan\nout = run(x)\nexpected = x * 2\n"
    wanted |= wanting("mismatch comparison", bodies, "np.nan") | wanting("pass comparison", bodies, start=with_nan)
    # A pinned tolerance wins.
    prints, checks = [PRINTS[at] for at in (0, 3, 6)], CHECKS[:2]
    wanted |= wanting("pass comparison", prints, "0.5", rtol=0, atol=1)
    wanted |= wanting("pass assertions", checks, "0.5", rtol=0, atol=1)
    wanted |= wanting("mismatch comparison", prints + checks, "1e-6", rtol=0, atol=1e-9)
    # Sessions decide where no check has looked at their values.
    broken = BROKEN.replace("ALWAYS", "1") + RESULT
    wanted |= wanting("mismatch reference", SANITY_CHECKS, start=broken)
    wanted |= {Script(body): f"pass {basis}" for body, basis in SANITY_CHECKS.items()}
    wanted |= wanting("pass assertions", VALUE_CHECKS, start=broken)
    # A child's status is the check only if the script does not call the code under test itself.
    child = "import torch, subprocess\nsubprocess.run(['true'], check=True)\n"
    wanted |= wanting("pass assertions", [child], start="")
    wanted |= wanting("pass finished", ["import kernel\nprint(kernel.double(1, 0))"], start=child)
    assert misjudged(judge(wanted), wanted) == []


@pytest.mark.slow
def test_what_a_result_tells_besides_its_verdict(judge):
    known, unknown = "print(run(x, body='y = Add(x, e)'))", "print(run(x, body='y = com.microsoft.QuickGelu(x)'))"
    sessions = {
        Script(known, start=BROKEN.replace("ALWAYS", "1") + MODEL): ("mismatch", "reference", 2),
        Script(unknown, start=BROKEN.replace("ALWAYS", "0") + MODEL): ("mismatch", "unoptimized", 1),
        Script(known, start=MODEL): ("pass", "reference", 2),
        Script(unknown, start=MODEL): ("pass", "unoptimized", 1),
    }
    fallbacks = {
        Script(f"print(np.allclose(run(x, providers=[{CUDA}, 'CPUExecutionProvider']), expected))"): CUDA[1:-1],
        Script(f"print({CUDA} in ort.get_available_providers(), np.allclose(out, expected))"): CUDA[1:-1],
        Script("print(np.allclose(run(x, providers=ort.get_available_providers()), expected))"): "",
    }
    # Comparisons that only describe a failure are not counted.
    counts = {PRINTS[5]: 2, "if out[0] > 2: print('FAIL')": 1}
    counts["print(np.allclose(out, expected), np.allclose(out, 2 * x + 0.5))"] = 2
    counted = {Script(body, error): count for body, count in counts.items() for error in ("0.5", "0")}
    asserts, traced = Script(CHECKS[0], "0.5"), Script(TRACED, start="")
    results = judge([*sessions, *fallbacks, *counted, asserts, traced])

    assert [(each.outcome, each.basis, each.comparisons) for each in map(results.get, sessions)] == [*sessions.values()]
    assert {each: results[each].missing_provider for each in fallbacks} == fallbacks
    assert {each: results[each].comparisons for each in counted} == counted
    result = results[asserts]
    assert (result.figures.max_abs_diff, result.error_type, bool(result.diagnosis)) == (0.5, "AssertionError", True)
    assert f"line {len(asserts.text.splitlines())}, in <module>" in result.log and "probes" not in result.log
    assert (results[traced].outcome, results[traced].basis, results[traced].log) == ("pass", "finished", "1.0\n[]\n")
