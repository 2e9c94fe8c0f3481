"""Real cmake, ctest and googletest, under each way of confining."""

import os
import re
import shutil
import time

import pytest

from tests.servers import find_program
from tests.workers.support import Repository, wait_until
from workers.confinement import launcher
from workers.machine.slots import Slot
from workers.protocol import Confinement

BUBBLEWRAP = 'bwrap --ro-bind / / --dev /dev --tmpfs {} --bind "$ALLCLOSE_CHECKOUT" "$ALLCLOSE_CHECKOUT"'
AND_THE_TREE = ' --bind "$ALLCLOSE_CHECKOUT" "$ALLCLOSE_BUILD_TREE"'
PROJECT = """cmake_minimum_required(VERSION 3.16)
project(kernels CXX)
find_package(GTest REQUIRED)
include(CTest)
add_library(kernels SHARED kernel.cpp)
add_executable(test_kernel test_kernel.cpp)
target_link_libraries(test_kernel kernels GTest::gtest_main)
target_compile_definitions(test_kernel PRIVATE DATA="${CMAKE_SOURCE_DIR}")
add_test(NAME kernel COMMAND test_kernel)
"""
TEST = """#include <fstream>
#include <gtest/gtest.h>
int kernel();
TEST(Kernel, Answers) {
    int data = 0;
    std::ifstream(std::string(DATA "/data.txt")) >> data;
    std::cout << "library " << kernel() << ", data " << data << std::endl;
    if (getenv("SKIP")) GTEST_SKIP();
    EXPECT_EQ(kernel(), 2);
}
"""
PLAIN = "cmake_minimum_required(VERSION 3.16)\nproject(kernels C)\n"


def incremental(source):
    return source.model_copy(update={"incremental": True})


def confine(bench, method, monkeypatch):
    if method in ("namespaces", "landlock"):
        if problem := launcher.obstacle_to(method):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(problem)
        monkeypatch.setattr(launcher, "kernel_confinement", lambda: Confinement(method=method))
    else:
        find_program("bwrap")
        bench.environment["sandbox"] = "none" if method == "none" else BUBBLEWRAP.format(bench.home) + AND_THE_TREE


@pytest.mark.slow
@pytest.mark.parametrize("method", ["namespaces", "landlock"])
def test_ctest_gets_its_own_library_and_data_forwards_and_backwards(bench, repository, method, monkeypatch):
    find_program("cmake")
    confine(bench, method, monkeypatch)
    repository.commit({"CMakeLists.txt": PROJECT, "test_kernel.cpp": TEST})
    build, commits = "cmake -B build && cmake --build build", {}
    for number in (1, 2, 3):
        files = {"kernel.cpp": f"int kernel() {{ return {number}; }}", "data.txt": str(number)}
        commits[number] = incremental(repository.commit(files, build))
    for number in (2, 3, 1, 2, 3):
        result = bench.command("cd build && ctest -V", source=commits[number])
        assert f"library {number}, data {number}" in result.log, result
        assert (result.outcome == "pass") == (number == 2)
    compiled = [re.findall(r"Building CXX object .*/(\w+)", each.log) for each in bench.builds if not each.cached]
    assert compiled == [["kernel", "test_kernel"], ["kernel"], ["kernel"]]
    assert bench.command("cd build && SKIP=1 ctest", source=commits[1]).outcome == "skipped"


@pytest.mark.slow
@pytest.mark.parametrize("method", ["namespaces", "landlock", "none", "own sandbox"])
def test_a_run_keeps_its_revision_while_another_is_built_or_run(bench, repository, tmp_path, method, monkeypatch):
    confine(bench, method, monkeypatch)
    bench.runner = bench.new_runner(slots=[Slot(), Slot()])
    (signs := tmp_path / "signs").mkdir()
    building, hold = signs / "building", signs / "hold"
    build = f"pwd > where; touch {building}; while [ -e {hold} ]; do sleep 0.02; done"
    old, new = (incremental(repository.commit({"value": value}, build)) for value in ("old", "new"))
    line = 'for _ in 1 2 3 4; do cat "$(cat where)/value"; sleep 0.05; done'
    assert bench.command(line, source=old).log == "old" * 4

    building.rename(hold)
    bench.queue(of_new := bench.job("command", line), source=new)
    threads = [bench.work_in_thread()]
    wait_until(building.exists)
    bench.queue(of_old := bench.job("command", line), source=old)
    threads.append(bench.work_in_thread())
    if method == "namespaces":  # where it need not wait
        wait_until(lambda: of_old.id in bench.results)
    else:
        wait_until(lambda: bench.is_at_stage("awaits_tree"))
    hold.unlink()
    for thread in threads:
        thread.join()
    assert (bench.results[of_old.id].log, bench.results[of_new.id].log) == ("old" * 4, "new" * 4)


def test_a_sandbox_that_hides_the_tree_is_refused(bench, repository):
    find_program("bwrap")
    source = incremental(repository.commit({}, "true"))
    result = bench.command("true", source=source, sandbox=BUBBLEWRAP.format(bench.home))
    assert result.outcome == "inconclusive" and AND_THE_TREE in result.reason


@pytest.mark.slow
@pytest.mark.parametrize("generator", ["Unix Makefiles", "Ninja"])
def test_no_program_or_default_of_another_commit_is_left(bench, repository, generator):
    if generator == "Ninja" and not shutil.which("ninja"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("ninja is not installed")
    build = f"cmake -B build -G '{generator}' && cmake --build build"
    shared = PLAIN + 'option(FAST "" {})\nfile(WRITE build/fast ${{FAST}})\nadd_executable(kept main.c)\n'
    old = repository.commit({"CMakeLists.txt": shared.format("OFF"), "main.c": "int main() {}"}, build)
    new = repository.commit({"CMakeLists.txt": shared.format("ON") + "add_executable(added main.c)"}, build)
    line = "cd build; ls kept added 2>/dev/null; cat fast"
    logs = [bench.command(line, source=incremental(source)).log for source in (new, old)]
    assert logs == ["added\nkept\nON", "kept\nOFF"]
    assert "Building" not in bench.builds[1].log


@pytest.mark.slow
def test_a_build_that_fails_on_old_files_starts_again_and_a_broken_commit_spoils_no_tree(bench, repository):
    build = "cat value >> seen; sh check"
    checks = {"a": "", "b": "exit 1", "c": "", "d": '[ "$(cat seen)" = d ]', "e": ""}
    sources = [incremental(repository.commit({"value": name, "check": check}, build)) for name, check in checks.items()]
    results = [bench.command("cat seen", source=source) for source in sources]
    assert [result.log for result in results if result.outcome == "pass"] == ["a", "abc", "d", "de"]
    assert results[1].reason == "The build failed with exit status 1"


@pytest.mark.slow
def test_neither_a_run_nor_an_unmerged_commit_writes_in_the_tree(bench, repository):
    build = 'cd "$ALLCLOSE_BUILD_TREE"; pwd > where; cat value >> seen'
    first, unmerged, last = (incremental(repository.commit({"value": value}, build)) for value in "abc")
    unmerged.unmerged = True
    line = 'cat seen; echo spoilt >> "$(cat where)/seen"'
    assert [bench.command(line, source=each).log for each in (first, unmerged, last, first)] == ["a", "b", "ac", "a"]


@pytest.mark.slow
def test_a_program_that_moved_and_a_test_that_went_are_not_left(bench, repository):
    build = "cmake -B build && cmake --build build"
    lists = PLAIN + "set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${{CMAKE_SOURCE_DIR}}/{})\nadd_executable(check main.c)\n"
    tests = "enable_testing()\nadd_test(NAME other COMMAND true)"
    first = repository.commit({"CMakeLists.txt": lists.format("build") + tests, "main.c": "int main() {}"}, build)
    later = [repository.commit({"CMakeLists.txt": lists.format(folder)}, build) for folder in ("bin", "build/bin")]
    line = "find . -name check -o -name CTestTestfile.cmake | sort | xargs"
    logs = [bench.command(line, source=incremental(source)).log for source in (first, *later)]
    assert logs == ["./build/CTestTestfile.cmake ./build/check\n", "./bin/check\n", "./build/bin/check\n"]


@pytest.mark.slow
def test_a_submodule_that_the_commit_lacks_is_not_left(bench, repository, tmp_path):
    Repository(tmp_path / "library").commit({"kernel": "theirs"})
    without = incremental(repository.commit({}, "true"))
    repository.git("submodule", "add", "../library")
    sources = (incremental(repository.commit({}, "true")), without)
    assert [bench.command("find . -name kernel", source=each).log for each in sources] == ["./library/kernel\n", ""]


@pytest.mark.slow
@pytest.mark.parametrize("has_flag", [True, False])
def test_a_control_holds_nothing_that_was_compiled_before_the_machine_changed(bench, repository, tmp_path, has_flag):
    def as_control(source, since):
        bench.queue(job := bench.job("command", 'cat "$ALLCLOSE_PREFIX/object"'), source=source, control=True)
        bench.batches[-1].max_build_age = time.time() - since
        bench.runner.work(1)
        return bench.results[job.id].log, bench.builds[-1].cached

    (library := tmp_path / "library").write_text("old")
    build = f'cd "$ALLCLOSE_BUILD_TREE"; [ -e object ] || cp {library} object; cp object "$ALLCLOSE_PREFIX"'
    commits = (repository.commit({"build.sh": build}, "sh build.sh") for _ in range(2))
    first, control = (each.model_copy(update={"incremental": has_flag}) for each in commits)
    bench.command("true", source=first)
    library.write_text("new")
    changed_at = time.time()
    bench.command("true", source=control)  # as a step of the bisection
    assert [as_control(control, changed_at) for _ in range(2)] == [("new", False), ("new", True)]
