"""Which files are the tests, and what a tree holds once it is given another revision's."""

import pytest

from tracker.models.projects import USUAL_TEST_PATHS


@pytest.fixture
def crossed(bench, repository):
    """Runs a command on the second commit's code with the first one's tests."""

    def commit(files):
        for name, text in files.items():
            (file := repository.folder / name).parent.mkdir(parents=True, exist_ok=True)
            file.unlink() if text is None else file.write_text(text)
        return repository.commit({})

    def crossed(old, new, line="true", build=""):
        changes = {"tests_from": commit(old).revision, "test_paths": [*USUAL_TEST_PATHS], "build_command": build}
        return bench.command(line, source=commit(new).model_copy(update=changes))

    return crossed


def test_the_usual_places_of_tests_are_known(crossed):
    tests = [
        *("conftest.py", "python/tests/a.py", "test/onnx/a.onnx", "src/a_test.cc", "src/test_a.py", "pytest.ini"),
        *("src/testdata/a.npy", "golden/a.txt", "data/reference/a.npy", "CHANGELOG.rst", "NEWS", "release_notes.txt"),
    ]
    code = ["src/a.cc", "src/latest.py", "src/contest/a.py", "src/targets/ref/gemm.cpp", "CMakeLists.txt"]
    result = crossed(*(dict.fromkeys(tests + code, text) for text in ("old", "new")))
    assert sorted(result.changed_tests) == sorted(tests)


@pytest.mark.parametrize(
    ("file", "line", "is_a_test"),
    [
        ("check.py", "python ./check.py", True),
        ("qa/check.py", "cd qa && pytest 'check.py::test_x[1]'", True),
        ("qa/check.py", "python -m qa.check", True),
        ("checks.py", "python -m unittest checks.T.test_x", True),
        ("check.py", 'python "$ALLCLOSE_CHECKOUT"/check.py', True),
        ("qa/my check.py", "python 'qa/my check.py'", True),
        ("qa/check.py", 'python "$PWD/qa/check.py"', True),
        ("qa/check_1.py", "pytest qa/check_*.py", True),
        ("src/softmax.py", "pytest -k softmax", False),
        ("src/softmax.py", "PYTHONPATH=src pytest", False),
        ("src/kernel.sh", "sh $ALLCLOSE_PREFIX/kernel.sh", False),
        ("kernel.c", "cc kernel.c test_kernel.c", False),
        ("src/kernel.c", "cc src/kernel.c main.c", False),
        ("main.c", "cc src/kernel.c main.c", True),
        ("src/recheck.py", "python check.py --gtest_filter=*", False),
    ],
)
@pytest.mark.slow
def test_a_file_that_the_command_names_is_a_test(crossed, file, line, is_a_test):
    assert crossed({file: "old"}, {file: "new"}, f"exit; {line}").changed_tests == [file] * is_a_test


def test_the_mixed_tree_has_all_of_one_sides_tests_and_none_of_the_others(crossed):
    old = {"a.c": "1 ", "tests/gone": "2 ", "tests/kept": "3 "}
    new = {"a.c": "4 ", "tests/gone": None, "tests/kept": "5 ", "tests/new": "6 "}
    assert crossed(old, new, "cat built", build="cat a.c tests/* > built").log == "4 2 3 "


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pyproject.toml", '[project]\nversion = "{code}"\n[tool.pytest.ini_options]\naddopts = "-k {test}"\n[x]\n'),
        ("setup.cfg", "[metadata]\nversion = {code}\n[tool:pytest]\naddopts = -k {test}\n"),
        ("Makefile", "all:\n\tcc -O{code} a.c\n\ntest: all\n\tRTOL={test} ./a.out\n"),
        ("CMakeLists.txt", "add_executable(a_test a{code}.c)\nif(X)\n  add_test(a\n    a_test {test})\nendif()\n"),
        ("src/CMakeLists.txt", "add_library(a a{code}.c)\nadd_executable(tests a_test.c b{test}_test.c)\n"),
    ],
)
@pytest.mark.slow
def test_a_file_that_configures_both_sides_is_mixed(crossed, name, text):
    old, new = ({name: text.format(code=version, test=version)} for version in (1, 2))
    assert crossed(old, new, "cat mixed", build=f"cp {name} mixed").log == text.format(code=2, test=1)


def test_a_mixed_tree_that_does_not_build_says_so(crossed, bench):
    result = crossed({"a.c": "1", "tests/a": "1"}, {"a.c": "2", "tests/a": "2"}, build="cmp a.c tests/a")
    assert result.outcome == "unsupported"
    assert "a.c tests/a differ" in result.reason
    assert not any(build.succeeded is False for build in bench.builds)
