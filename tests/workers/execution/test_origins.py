"""A run counts only if the package under test was the revision's own."""

import subprocess
import sys

import pytest

from tests.workers.support import floats, write_case
from workers.bundles import pack_case

BACKEND = """
class prepare:
    def __init__(self, model, device): pass
    def run(self, inputs): return [-inputs[0]]
"""


@pytest.fixture
def source(repository):
    (repository.folder / "src/kernels").mkdir(parents=True)
    return repository.commit({"src/kernels/__init__.py": BACKEND})


@pytest.fixture
def python(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    return tmp_path / "venv/bin/python"


def site_packages(python):
    return next(python.parents[1].glob("lib/*/site-packages"))


def importers(bench):
    return bench.job("script", "import kernels"), bench.job("command", "python -c 'import kernels'")


def assert_shadowed(results, path):
    for result in results:
        assert result.outcome == "inconclusive"
        assert f"came from {path}," in result.reason


def test_a_copy_in_site_packages_is_named_until_the_checkout_comes_first(bench, source, python):
    (copy := site_packages(python) / "kernels.py").write_text(BACKEND)
    assert_shadowed(bench.run(*importers(bench), source=source, python=str(python)), copy)
    variables = {"PYTHONPATH": "$ALLCLOSE_CHECKOUT/src"}
    for result in bench.run(*importers(bench), source=source, python=str(python), variables=variables):
        assert result.outcome == "pass"
        assert result.fingerprint["origin of kernels"] == "$ALLCLOSE_CHECKOUT/src/kernels/__init__.py"


def test_an_editable_install_of_a_working_copy_is_not_the_revision(bench, repository, source, python):
    (site_packages(python) / "__editable__.kernels.pth").write_text(f"{repository.folder}/src")
    results = bench.run(*importers(bench), source=source, python=str(python))
    assert_shadowed(results, repository.folder / "src/kernels/__init__.py")


def test_a_copy_that_crashes_is_no_crash_of_the_revision(bench, source, python):
    (copy := site_packages(python) / "kernels.py").write_text("import os; os.abort()")
    assert_shadowed(bench.run(*importers(bench), source=source, python=str(python)), copy)


def test_a_backend_from_elsewhere_judges_no_model(bench, source, tmp_path):
    (copy := tmp_path / "kernels.py").write_text(BACKEND)
    case = pack_case(write_case(tmp_path / "case", "Neg", [floats(1)], [floats(-1)])).content
    jobs = bench.job("onnx", case), bench.job("onnx", case), bench.job("onnx", case, fresh=True)
    assert_shadowed(bench.run(*jobs, source=source, backend="kernels", variables={"PYTHONPATH": str(tmp_path)}), copy)


def test_the_systems_library_under_the_revisions_module_is_named(bench, repository, tmp_path):
    library = tmp_path / "libkernels.so.1"
    subprocess.run(["cc", "-shared", "-x", "c", "-o", library, "-"], input=b"int one = 1;", check=True)
    source = repository.commit({"kernels.py": f"import ctypes; ctypes.CDLL({str(library)!r})"})
    assert_shadowed(bench.run(*importers(bench), source=source), library)


def test_the_systems_driver_is_named(bench, repository, tmp_path):
    (driver := tmp_path / "migraphx-driver").write_text("#!/bin/sh\n")
    driver.chmod(0o755)
    source = repository.commit({"CMakeLists.txt": "project(migraphx LANGUAGES C CXX)"})
    result = bench.command("migraphx-driver verify", source=source, variables={"PATH": f"{tmp_path}:$PATH"})
    assert_shadowed([result], driver)


def test_a_project_may_name_its_packages_itself(bench, source, python):
    (site_packages(python) / "kernels.py").touch()
    results = bench.run(*importers(bench), source=source, python=str(python), variables={"ALLCLOSE_PACKAGES": "other"})
    assert [result.outcome for result in results] == ["pass", "pass"]


@pytest.mark.parametrize(("folder", "module"), [("src/acme/kernels", "acme.kernels"), ("sdk/kernels", "kernels")])
def test_a_package_in_a_namespace_or_a_project_of_its_own_is_known(bench, repository, tmp_path, folder, module):
    copy = tmp_path / "site" / module.replace(".", "/") / "__init__.py"
    for file in (copy, repository.folder / folder / "__init__.py", repository.folder / "sdk/setup.py"):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    line = f"PYTHONPATH={tmp_path}/site python -c 'import {module}'"
    assert_shadowed([bench.command(line, source=repository.commit({}))], copy)
