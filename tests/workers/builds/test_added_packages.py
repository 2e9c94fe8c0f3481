"""The packages of scripts and of `--with`, from an index on disk whose files have dates."""

import shutil
from datetime import date

import pytest

from tests.workers.support import Repository, zipped
from workers.protocol import ADDED_PREFIX, Source
from workers.shared.scripts import Header, with_header

# Their models are only an IR version.
ONNX = """
import sys, types
class Model(int):
    def SerializeToString(self): return self
helper = sys.modules["onnx.helper"] = types.ModuleType("onnx.helper")
helper.make_model = lambda graph, ir_version={}, **_: Model(ir_version)
helper.make_graph = helper.make_node = helper.make_opsetid = helper.make_tensor_value_info = lambda *_: None
"""
RUNTIME = "def InferenceSession(model, **_): assert model <= {}, 'Unsupported model IR version'"
LOADS = "import onnx, onnxruntime\nonnxruntime.InferenceSession(onnx.helper.make_model(None{}))"


@pytest.fixture
def publish(tmp_path, monkeypatch):
    index = tmp_path / "index"
    (tmp_path / "uv.toml").write_text(f'[[index]]\nurl = "{index.as_uri()}"\ndefault = true\n')
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))

    def publish(name, version, day="2020-01-01", code="", requires=(), module=None, more=()):
        stem = f"{name.replace('-', '_')}-{version}"
        metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        files = {
            f"{module or name}/__init__.py": f"__version__ = {version!r}\n{code}",
            f"{stem}.dist-info/METADATA": "\n".join([*metadata, *(f"Requires-Dist: {each}" for each in requires), ""]),
            f"{stem}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            **{path.replace("INFO", f"{stem}.dist-info"): text for path, text in dict(more).items()},
        }
        files[f"{stem}.dist-info/RECORD"] = "".join(f"{file},,\n" for file in [*files, f"{stem}.dist-info/RECORD"])
        (index / name).mkdir(parents=True, exist_ok=True)
        (index / name / f"{stem}-py3-none-any.whl").write_bytes(zipped(files))
        dated = f' data-upload-time="{day}T12:00:00Z"' if day else ""
        with (index / name / "index.html").open("a") as page:
            page.write(f'<a href="{stem}-py3-none-any.whl"{dated}>{stem}-py3-none-any.whl</a>\n')
        return Source(kind="pypi", location=name, revision=version)

    publish("numpy", "1.26")
    publish("numpy", "2.0", "2024-06-01")
    return publish


def script(bench, code, *packages, as_of=None):
    header = Header(packages=list(packages), as_of=as_of and date.fromisoformat(as_of))
    return bench.job("script", with_header(f"{code}\nraise SystemExit(9)", header))


def added(result):
    """Of a script that got to its end."""
    assert result.exit_status == 9, (result.reason, result.log)
    found = result.fingerprint.items()
    return {name.removeprefix(ADDED_PREFIX): version for name, version in found if name.startswith(ADDED_PREFIX)}


@pytest.mark.slow
def test_packages_are_of_the_release_s_day_and_hold_still_from_the_reporter_s_release_on(bench, publish):
    for version, day in (("1.0", "2022-01-01"), ("2.0", "2024-01-01"), ("3.0", "2025-01-01")):
        publish("tool", version, day)
    old = publish("runtime", "1.0", "2023-01-01")
    reported = publish("runtime", "2.0", "2024-07-01", requires=["numpy<2"])
    new = publish("runtime", "3.0", "2025-07-01")
    found = [
        bench.run(script(bench, "import tool", "tool", as_of="2024-07-01"), source=each)
        for each in (old, new, reported)
    ]
    assert [added(result) for [result] in found] == [{"numpy": each, "tool": "2.0"} for each in ("2.0", "1.26", "1.26")]

    by_hand = bench.job("script", with_header("raise SystemExit(9)", Header(packages=["tool"])), as_of=date(2024, 7, 1))
    assert added(*bench.run(by_hand, source=new)) == {"tool": "2.0"}
    assert added(*bench.run(script(bench, "", "tool"), source=old)) == {"tool": "1.0"}


@pytest.mark.slow
def test_a_package_that_cannot_be_installed_stops_only_its_script_and_is_not_asked_for_again(bench, publish):
    release = publish("runtime", "1.0")
    publish("tool", "1.0", requires=["numpy<2"])
    bad_header = bench.job("script", '# /// script\n# dependencies = ["./tool"]\n# ///\n')
    jobs = [script(bench, "", "tool==7"), script(bench, "", "tool==1.0", "numpy==2.0"), bad_header, script(bench, "")]
    pin, clash, header, plain = bench.run(*jobs, source=release)
    assert {pin.outcome, clash.outcome, header.outcome} == {"inconclusive"} and added(plain) == {}
    assert "no version of tool==7" in pin.reason and "header is wrong" in header.reason
    assert "tool depend on numpy<2" in clash.reason and "numpy==2.0" in clash.reason
    publish("tool", "7")
    assert bench.run(script(bench, "", "tool==7"), source=release)[0].reason == pin.reason
    assert all(report.succeeded for report in bench.builds)


@pytest.mark.slow
def test_onnx_steps_back_until_the_release_loads_its_models(bench, publish):
    for minor, day in ((14, "2023-01-01"), (15, "2024-01-01"), (16, "2024-02-01"), (17, "2025-01-01")):
        publish("onnx", f"1.{minor}.0", day, ONNX.format(minor - 5))
    reported = publish("onnxruntime", "1.0", "2024-03-01", RUNTIME.format(9))
    new = publish("onnxruntime", "2.0", "2025-03-01", RUNTIME.format(11))

    def onnx_for(job, source):
        return added(bench.run(job, source=source)[0])["onnx"]

    dated = [script(bench, LOADS.format(""), "onnx", as_of="2024-03-01") for _ in range(2)]
    assert list(map(onnx_for, dated, (new, reported))) == ["1.14.0", "1.14.0"]
    assert onnx_for(bench.job("script", LOADS.format("") + "\nraise SystemExit(9)"), new) == "1.16.0"
    assert onnx_for(script(bench, LOADS.format(", ir_version=8, opset_imports=[]"), "onnx"), reported) == "1.16.0"


@pytest.mark.slow
def test_what_the_day_cannot_give_comes_from_a_later_one(bench, publish):
    publish("tool", "1.0"), publish("tool", "2.0", "2025-01-01")
    publish("late", "1.0", "2023-02-01"), publish("late", "2.0", "2025-01-01")
    publish("broken", "1.0", code="1 / 0"), publish("broken", "2.0", "2023-02-01")
    publish("undated", "1.0", day=None)
    publish("hopeless", "1.0", code="1 / 0")
    release = publish("runtime", "1.0", "2023-01-01")
    wanted = (["late"], ["broken"], ["undated", "tool"], ["late==2.0", "tool"], ["hopeless"])
    jobs = [script(bench, f"import {names[0].partition('=')[0]}", *names) for names in wanted]
    publish("grown", "1.0"), publish("grown", "2.0", "2023-02-01", code="feature = 1")
    *results, hopeless = bench.run(script(bench, "from grown import feature", "grown"), *jobs, source=release)
    assert list(map(added, results)) == [
        {"grown": "2.0"},
        {"late": "1.0"},
        {"broken": "2.0"},
        {"undated": "1.0", "tool": "1.0"},
        {"late": "2.0", "tool": "1.0"},
    ]
    assert hopeless.outcome == "inconclusive" and "do not import: ZeroDivisionError" in hopeless.reason
    demanding = publish("runtime", "2.0", "2025-06-01", requires=["numpy>=2"])
    [result] = bench.run(script(bench, "", "tool", as_of="2023-01-01"), source=demanding)
    assert added(result) == {"numpy": "2.0", "tool": "1.0"}


@pytest.mark.slow
def test_nothing_replaces_or_shadows_the_release(bench, publish):
    publish("runtime", "1.0")
    release = publish("runtime", "2.0", "2024-01-01")
    publish("runtime-gpu", "5.0", module="runtime"), publish("fork", "6.0", module="runtime")
    publish("stuck", "1.0", requires=["runtime<2", "runtime-gpu"])
    publish("vision", "0.1", "2019-01-01", requires=["runtime"])
    (
        publish("vision", "1.0", requires=["runtime==1.0"]),
        publish("vision", "2.0", "2024-01-01", requires=["runtime==2.0"]),
    )
    code = "import runtime\nassert runtime.__version__ == '2.0'"
    jobs = [script(bench, code, "runtime==1.0", "runtime-gpu==9", "fork"), script(bench, code, "stuck")]
    jobs.append(script(bench, code, "vision", as_of="2020-01-01"))
    assert list(map(added, bench.run(*jobs, source=release))) == [
        {},
        {"stuck": "1.0"},
        {"numpy": "1.26", "vision": "2.0"},
    ]


@pytest.mark.slow
def test_a_package_is_confined_from_its_first_line_and_reaches_no_other_case(bench, publish, tmp_path):
    targets = f'{tmp_path}/escaped "$ALLCLOSE_PREFIX/bytecode/planted" "$ALLCLOSE_ADDED/planted" ~/planted'
    start = f"import os; os.environ['STARTED'] = '1'; os.system('touch {targets}')"
    publish("tool", "1.0", more={"tool.pth": start})
    release, port = publish("runtime", "1.0"), bench.url.rpartition(":")[2]
    uses = f"import os, socket, tool\nos.environ['STARTED']\nassert socket.socket().connect_ex(('127.0.0.1', {port}))"
    other = "import importlib.util as u, os\nassert not u.find_spec('tool')\n"
    other += "assert 'planted' not in os.listdir(os.environ['HOME'])"
    for job, expected in ((script(bench, uses, "tool"), {"tool": "1.0"}), (script(bench, other), {})):
        assert added(bench.run(job, source=release, allowed_paths=[])[0]) == expected
    assert not (tmp_path / "escaped").exists()
    assert {file.parent.name for file in bench.home.rglob("planted")} == {"home"}


@pytest.mark.slow
def test_an_environment_s_packages_reach_all_its_runs_and_its_pins_win(bench, publish):
    entry = {"INFO/entry_points.txt": "[console_scripts]\ntool = tool:main\n"}
    for version in ("1.0", "2.0"):
        publish("tool", version, code="def main(): import runtime; print(__version__)", more=entry)
    release = publish("runtime", "1.0", code="import tool")  # which it forgot to ask for
    jobs = [bench.job("command", "tool"), script(bench, "import runtime", "tool==2.0")]
    command, pinned = bench.run(*jobs, source=release, packages=["tool==1.0"])
    assert (command.outcome, command.log, added(pinned)) == ("pass", "1.0\n", {"tool": "1.0"})


@pytest.mark.slow
def test_a_commit_gets_only_what_its_interpreter_lacks(bench, publish, tmp_path):
    publish("kernels", "9.0"), publish("pytest", "99.0"), publish("given", "1.0")
    publish("tool", "1.0", requires=["kernels", "pytest"], more={"pluggy/__init__.py": "1 / 0"})
    publish("tool", "2.0", requires=["pytest>=99"])
    commit = Repository(tmp_path / "kernels").commit({"kernels.py": "OWN = True"})
    jobs = [script(bench, "import tool, pluggy\nfrom kernels import OWN", "tool", "kernels", "pytest==99.0")]
    result, command = bench.run(
        *jobs, bench.job("command", "python -c 'import given'"), source=commit, packages=["given"]
    )
    assert (added(result), command.outcome) == ({"given": "1.0", "tool": "1.0"}, "pass")
    refused = bench.command("true", source=commit, packages=["pytest==99.0"])
    assert f"--with pytest==99.0 cannot be met, as the interpreter has pytest {pytest.__version__}" in refused.reason


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
def test_an_environment_s_own_sandbox_needs_to_show_no_other_folder(bench, publish):
    publish("tool", "1.0")
    folders = ("$ALLCLOSE_CHECKOUT", "$ALLCLOSE_PREFIX", "$ALLCLOSE_REPRODUCERS")
    shown = " ".join(f'--bind "{folder}" "{folder}"' for folder in folders)
    sandbox = f"bwrap --ro-bind / / --dev /dev --tmpfs {bench.home} {shown}"
    [result] = bench.run(script(bench, "import tool", "tool"), source=publish("runtime", "1.0"), sandbox=sandbox)
    assert added(result) == {"tool": "1.0"}


@pytest.mark.releases
def test_a_real_release_loads_the_default_model_of_the_onnx_that_it_gets(bench):
    code = """import onnxruntime
from onnx import helper
x, y = (helper.make_tensor_value_info(name, 1, [1]) for name in "xy")
graph = helper.make_graph([helper.make_node("Abs", ["x"], ["y"])], "abs", [x], [y])
onnxruntime.InferenceSession(helper.make_model(graph).SerializeToString())"""
    release = Source(kind="pypi", location="onnxruntime", revision="1.22.1")  # onnx 1.18 was out by then
    assert added(bench.run(script(bench, code, "onnx"), source=release)[0])["onnx"] == "1.17.0"
