"""`heavy` stands for torch here. It lies outside the project, and tells who imported it and what it found then."""

import selectors
import sys
import time

import pytest

from tests.workers.support import Bench, Sleeper, wait_until
from workers.confinement import NAMESPACES
from workers.confinement.launcher import kernel_confinement
from workers.execution import lessons, parents
from workers.execution.forks import is_python_alone
from workers.execution.lessons import RUNS_PER_PARENT

HEAVY = """import os, platform
try:
    from extension import NAME
except ImportError:
    NAME = platform.system()
SEEN, IMPORTED_BY = os.environ.get("MODE", NAME), os.getpid()
def how(): return "new" if IMPORTED_BY == os.getpid() else "fork"
"""
TEST = """import conftest, heavy, kernel, random
def test():
    print("RESULT", heavy.how(), heavy.SEEN, kernel.VERSION, hash("a"), random.random())
    heavy.SEEN = "spoilt"
"""
FILES = {"conftest.py": "import light", "kernel.py": "VERSION = 1", "test_it.py": TEST}
FORMS = {"script": TEST + "test()", "command": "python -m pytest -qs test_it.py"}
both_forms = pytest.mark.parametrize("form", ["script", pytest.param("command", marks=pytest.mark.slow)])


@pytest.fixture
def libraries(tmp_path):
    (folder := tmp_path / "libraries").mkdir()
    (folder / "heavy.py").write_text(HEAVY)
    (folder / "light.py").touch()
    return folder


@pytest.fixture
def bench(tmp_path, repository, libraries, monkeypatch):
    """Any import is worth a parent."""
    monkeypatch.setattr(lessons, "LEAST_SECONDS", 0)
    monkeypatch.setattr(lessons, "LEAST_SHARE", 0)
    variables = {"PYTHONPATH": str(libraries), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    with Bench(tmp_path / "home", repository.commit(FILES), variables=variables) as bench:
        yield bench


def told(bench, form, *seeds, text=None, **options):
    """The words of each run's RESULT line."""
    results = bench.run(*[bench.job(form, text or FORMS[form], seed=seed) for seed in seeds], **options)
    assert all("RESULT" in result.log for result in results), [(each.reason, each.log) for each in results]
    return [result.log.partition("RESULT")[2].splitlines()[0].split() for result in results]


def script(body):
    return f"import heavy, os\nprint('RESULT', heavy.how(), end=' ')\n{body}\nprint()"


@both_forms
def test_a_fork_has_its_own_seed_and_its_own_revision(bench, repository, form):
    new, fork, other = told(bench, form, 7, 7, 8)
    assert [new[:3], fork[:3], other[:3]] == [["new", "Linux", "1"], ["fork", "Linux", "1"], ["fork", "Linux", "1"]]
    assert new[4:] == fork[4:] and set(other[4:]).isdisjoint(fork[4:])
    bench.runner = bench.new_runner()  # what was learned is on disk
    assert told(bench, form, 7, source=repository.commit({"kernel.py": "VERSION = 2"}))[0][:3] == ["fork", "Linux", "2"]


@pytest.mark.slow
def test_a_fork_draws_the_numbers_that_a_new_interpreter_would(bench):
    text = "import numpy.random as r\n" + script("print(r.rand(), r.default_rng().random(), r.default_rng().random())")
    new, other, fork = told(bench, "script", 7, 8, 7, text=text)
    assert fork == ["fork", *new[1:]] and len({*new[1:], *other[1:]}) == 6


@pytest.mark.slow
def test_a_parent_outlasts_a_batch_but_serves_few_runs_of_a_streak(bench, monkeypatch):
    text = script("print(hash('a'))")
    hashes = [told(bench, "script", 1, text=text)[0][1] for _ in range(3)]
    assert hashes[0] != hashes[1] == hashes[2]
    hashes += [words[1] for words in told(bench, "script", *range(2 * RUNS_PER_PARENT), text=text)]
    assert max(map(hashes.count, hashes)) == RUNS_PER_PARENT
    monkeypatch.setattr(parents, "IDLE_SECONDS", 0)
    told(bench, "script", 1, text=text)
    wait_until(lambda: not any(each.is_dir() for each in (bench.home / "cache/reproducers").iterdir()))


@pytest.mark.slow
def test_parents_start_ahead_of_a_streak_but_not_for_routine_runs(bench):
    bench.runner.parents.side_by_side = 2
    for is_confirming, wanted in ((True, 0), (False, 1), (True, 2)):
        bench.run(bench.job("script", script(""), fresh=is_confirming))
        assert sum(each.is_dir() for each in (bench.home / "cache/reproducers").iterdir()) == wanted


@pytest.mark.slow
def test_no_two_runs_share_a_hash_seed_where_a_case_fails_or_once_it_is_flaky(bench, repository):
    text = script("print(hash('a'))\nassert os.environ['ALLCLOSE_SEED'] != '0'")
    runs = told(bench, "script", 0, 0, 0, 1, 1, text=text)
    runs += told(bench, "script", 1, 1, 1, 1, text=text, source=repository.commit({}))
    assert " ".join(words[0] for words in runs) == "new fork fork fork new fork new fork fork"
    assert len({words[1] for words in runs}) == len(runs)


@pytest.mark.slow
def test_no_two_runs_share_a_hash_seed_if_the_case_has_flaked_on_another_runner(bench):
    runs = bench.run(*[bench.job("script", script("print(hash('a'))"), flaky=True) for _ in range(3)])
    assert ["fork" in run.log for run in runs] == [False, True, True]
    assert len({run.log.partition("RESULT")[2].split()[1] for run in runs}) == 3


@pytest.mark.slow
def test_a_case_is_forked_no_more_once_a_fork_has_ended_unlike_a_new_interpreter(bench, repository):
    """As when a library looks for pytest, or a plugin sets a flag, before an import."""
    text = "import kernel\n" + script("print(); assert kernel.VERSION > 1 and heavy.how() == 'fork'")
    assert told(bench, "script", 1, 2, text=text) == [["new"], ["fork"]]
    for version, wanted in {2: ["pass", "error", "error"], 3: ["error"]}.items():
        source = repository.commit({"kernel.py": f"VERSION = {version}"})
        assert [
            each.outcome for each in bench.run(*[bench.job("script", text) for _ in wanted], source=source)
        ] == wanted


SPAWNS = """import heavy, multiprocessing
class Answer: pass
def work(queue): queue.put(Answer())
if __name__ == "__main__":
    context = multiprocessing.get_context("spawn")
    context.Process(target=work, args=[queue := context.Queue()]).start()
    print("RESULT", heavy.how(), isinstance(queue.get(), Answer), heavy.ARGUMENTS)
"""


@pytest.mark.slow
def test_a_preloaded_library_finds_the_scripts_own_module_and_arguments(bench, libraries):
    (libraries / "heavy.py").write_text(HEAVY + "import multiprocessing, sys\nARGUMENTS = sys.argv[1:]")
    assert told(bench, "script", 1, 2, text=SPAWNS) == [["new", "True", "[]"], ["fork", "True", "[]"]]


@pytest.mark.slow
def test_what_an_import_prints_is_shown_or_captured_as_in_a_new_interpreter(bench, libraries):
    (libraries / "heavy.py").write_text(HEAVY + "print('ERROR: an optional part is missing')")
    for line, count in {FORMS["command"]: 1, "python -m pytest -q -rP test_it.py": 0}.items():
        new, fork = bench.run(bench.job("command", line), bench.job("command", line))
        assert "RESULT fork" in fork.log and new.log.count("ERROR") == fork.log.count("ERROR") == count


@pytest.mark.slow
def test_a_busy_runner_gives_a_forks_last_words_to_that_run(bench, monkeypatch):
    select = selectors.DefaultSelector.select
    monkeypatch.setattr(selectors.DefaultSelector, "select", lambda *given: [select(*given), time.sleep(0.2)][0])
    text = "import heavy, time\ntime.sleep(0.5)\nopen('kernel.py')\ntime.sleep(0.05)\nprint('RESULT', heavy.how())"
    assert told(bench, "script", 1, 2, text=text) == [["new"], ["fork"]]


@pytest.mark.slow
def test_a_fork_finds_the_port_free_that_the_last_one_used(bench):
    serve = """import socket
(server := socket.socket()).bind(("127.0.0.1", 29500))
server.listen()
client = socket.create_connection(server.getsockname())
server.accept()[0].close()"""
    if kernel_confinement().method != NAMESPACES:
        pytest.skip("needs a network of its own")
    results = bench.run(*[bench.job("script", script(serve)) for _ in "abc"])
    assert [(each.exit_status, each.log.split()[1]) for each in results] == [(0, "new"), (0, "fork"), (0, "fork")]


@pytest.mark.slow
def test_what_is_imported_after_tests_ran_in_other_processes_is_not_preloaded(bench, libraries):
    """Or a fork that needs no such import would be thrown away, and its outcome with it."""
    (folder := libraries / "site-packages").mkdir()
    (folder / "driver.py").write_text(
        "import heavy, subprocess, sys\nsubprocess.run([sys.executable, '-V'])\nimport light"
    )
    bench.command(f"python {folder}/driver.py")
    (lesson,) = (bench.home / "cache").glob("lessons-*/command-*")
    assert [each.name for each in lessons.Lesson.model_validate_json(lesson.read_bytes()).imports] == ["heavy"]


CHANGES = {
    "variable": {"conftest.py": "import light, os\nos.environ['MODE'] = 'changed'"},
    "patch": {"conftest.py": "import light, platform\nplatform.system = lambda: 'changed'"},
    "call": {"conftest.py": "import light, platform\nvars(platform).update(system=lambda: 'changed')"},
    "stub": {"conftest.py": "import light, sys, kernel\nsys.modules['extension'] = kernel\nkernel.NAME = 'changed'"},
    "shadow": {"heavy.py": HEAVY + "SEEN = 'changed'", "conftest.py": "import light, sys\nsys.path.insert(0, '.')"},
    "imported by the library": {"extension.py": "NAME = 'changed'"},
}


@pytest.mark.slow
@pytest.mark.parametrize(("form", "change"), [*(("script", each) for each in CHANGES), ("command", "variable")])
def test_a_revision_that_changes_an_import_is_seen_as_a_new_interpreter_sees_it(bench, repository, form, change):
    told(bench, form, 1)
    assert told(bench, form, 1, source=repository.commit(CHANGES[change]))[0][:2] == ["new", "changed"]


@pytest.mark.slow
def test_hooks_and_settings_of_pytest_count_too(bench, repository, libraries):
    declares = (
        "import light, pytest\n@pytest.fixture\ndef x():\n f()\ndef pytest_addoption(parser): parser.addoption('-X')"
    )
    (libraries / "heavy.py").write_text(HEAVY + "import warnings\nwarnings.warn('old', DeprecationWarning)")
    assert told(bench, "command", 1, 2, source=repository.commit({"conftest.py": declares}))[1][0] == "fork"
    strict = repository.commit({"pytest.ini": "[pytest]\nfilterwarnings = error"})
    assert "DeprecationWarning: old" in bench.command(FORMS["command"], source=strict).log
    told(bench, "command", 1)
    hook = "import light, os\ndef pytest_configure():\n os.putenv('NATIVE', '1')"
    assert told(bench, "command", 1, source=repository.commit({"conftest.py": hook, "pytest.ini": ""}))[0][0] == "new"


@pytest.mark.slow
def test_an_import_that_a_revision_drops_or_moves_is_missed(bench, repository, libraries):
    (libraries / "package").mkdir()
    for name, text in {"__init__": "ORDER = []", "a": "import package\npackage.ORDER += 'a'"}.items():
        (libraries / f"package/{name}.py").write_text(text)
    (libraries / "package/b.py").write_text("import package\npackage.ORDER += 'b'")
    text = "import kernel, package\n" + script("print(*package.ORDER, hasattr(package, 'b'))")
    for line, wanted in {"a, b": "a b True", "b, a": "b a True", "a": "a False"}.items():
        source = repository.commit({"kernel.py": f"from package import {line}"})
        assert told(bench, "script", 1, 2, text=text, source=source) == [
            [how, *wanted.split()] for how in ("new", "fork")
        ]


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "import threading, time; threading.Thread(target=time.sleep, args=[600], daemon=True).start()",
        "DEVICE = open('/dev/zero')",
        "PIPE = os.pipe()",
        "import multiprocessing; LOCK = multiprocessing.Lock()",
        "import random; SALT = random.random()",
    ],
)
def test_a_library_that_no_fork_could_inherit_is_imported_by_each_run(bench, libraries, line):
    (libraries / "heavy.py").write_text(HEAVY + line)
    assert told(bench, "script", 1, 2, 3, text=script("")) == [["new"]] * 3
    (lesson,) = (bench.home / "cache").glob("lessons-*/script-*")
    assert lessons.Lesson.model_validate_json(lesson.read_bytes()).refused == "heavy"


@pytest.mark.slow
def test_a_waiting_parent_is_not_used_once_its_library_or_a_variable_has_changed(bench, libraries):
    assert told(bench, "script", 1, 2)[1][0] == "fork"
    by_seed = bench.environment["variables"] | {"MODE": "$ALLCLOSE_SEED"}
    assert [words[1] for words in told(bench, "script", 3, 4, variables=by_seed)] == ["3", "4"]
    (libraries / "heavy.py").write_text(HEAVY + "SEEN = 'upgraded'")
    assert told(bench, "script", 1)[0][1] == "upgraded"


@pytest.mark.slow
def test_a_python_that_a_wrapper_waits_for_is_not_forked(bench, tmp_path):
    (wrapper := tmp_path / "wrapper").write_text(f'#!/bin/sh\n{sys.executable} "$@"\necho RESULT after >&2')
    wrapper.chmod(0o755)
    jobs = [bench.job(*each) for each in [("script", script("")), ("command", "python test_it.py")] * 2]
    assert all(each.log.endswith("RESULT after\n") for each in bench.run(*jobs, python=str(wrapper)))


@pytest.mark.slow
def test_the_package_under_test_is_never_preloaded(bench):
    variables = bench.environment["variables"] | {"ALLCLOSE_PACKAGES": "heavy"}
    results = bench.run(*[bench.job("script", script("assert 1")) for _ in "ab"], variables=variables)
    assert [(each.outcome, each.log.split()[1]) for each in results] == [("inconclusive", "new")] * 2


def test_however_a_fork_ends_it_costs_that_case_alone_and_leaves_nothing_running(bench):
    daemon = f"__import__('subprocess').Popen({(sleeper := Sleeper()).argv}, start_new_session=True)"
    wanted = {"": 0, daemon: 0, "os.abort()": 134, "os._exit(3)": 3, "1 / 0": 1}
    jobs = [bench.job("script", script(body)) for body in wanted]
    hang = bench.job("script", script("__import__('time').sleep(600)"), timeout=0.3)
    results = bench.run(*jobs, hang, bench.job("script", script("pass")))
    assert [result.exit_status for result in results] == [*wanted.values(), None, 0]
    assert all(result.log.startswith("RESULT fork") for result in [*results[1:5], results[-1]])
    assert sleeper.count() == 0


@pytest.mark.slow
def test_a_fork_finds_nothing_of_the_last_and_cannot_reach_its_parent_or_other_cases(bench):
    leave = "open(os.path.join({}, 'left'), 'x')"
    snoop = f"""
print(len(os.listdir(os.path.dirname(__file__))), __import__('glob').glob('{bench.home}/cache/lessons-*/*'))
try:
    open(f'/proc/{{os.getppid()}}/mem', 'r+b')
except PermissionError:
    print('denied')"""
    places = ["os.environ['TMPDIR']", "'.'", "'/tmp' if os.access('/tmp', os.W_OK) else '.'"]
    bodies = [f"{leave.format(place)}  # {turn}" for place in places for turn in "ab"]
    *results, last = bench.run(*[bench.job("script", script(body)) for body in ["", *bodies, snoop]])
    assert [(each.exit_status, each.log.split()[1]) for each in results[1:]] == [(0, "fork")] * 6
    assert last.log.split() == ["RESULT", "fork", "1", "[]", "denied"]


@pytest.mark.slow
def test_the_limits_of_time_and_memory_cover_the_imports(bench, libraries, monkeypatch):
    (libraries / "heavy.py").write_text(HEAVY + "import time\ntime.sleep(1)\nBLOCK = b'x' * 150_000_000")
    monkeypatch.setenv("ALLCLOSE_MEMORY_GB", "0.25")
    bench.runner = bench.new_runner()
    slow, large = (script(f"{body}\n__import__('time').sleep(0.8)") for body in ("", "block = b'y' * 150_000_000"))
    results = bench.run(bench.job("script", slow), bench.job("script", slow, timeout=1.5), bench.job("script", large))
    assert [(each.exit_status, each.log.split()[1]) for each in results] == [(0, "new"), (None, "fork"), (137, "fork")]


@pytest.mark.slow
@pytest.mark.parametrize("sandbox", ["", "none"])
def test_compiled_kernels_and_rewritten_tests_are_kept_for_one_revision(bench, repository, sandbox):
    line = 'mkdir -p "$TRITON_CACHE_DIR"; ls "$TRITON_CACHE_DIR"; touch "$TRITON_CACHE_DIR/kernel"'
    sources = [bench.source, bench.source, repository.commit({})]
    assert [bench.command(line, source=each, sandbox=sandbox).log for each in sources] == ["", "kernel\n", ""]
    line = "echo 'def test(): assert 1 == {}' > test_new.py; touch -d @0 test_new.py; python -m pytest -q test_new.py"
    assert [bench.command(line.format(value), sandbox=sandbox).exit_status for value in (1, 2, 1)] == [0, 1, 0]
    assert len(list((bench.home / "cache").glob("home-*/home/.cache/pytest-bytecode/*/test_new*.pyc"))) == 2


@pytest.mark.parametrize(
    ("line", "wanted"),
    [
        ("python -m pytest -q 'test_a.py::test[a; (b)]' -k 'x and y'\n", True),
        ('cd "my tests" && A=1 PYTHONPATH="$PYTHONPATH:$OLDPWD/src" pytest', True),
        ("python3 -u check.py --size 3", True),
        ("python -I check.py", False),
        ("python -c 'import torch'", False),
        ("python make.py && pytest", False),
        ("pytest\nrm -r out", False),
        ("pytest 2>&1", False),
        ("pytest | tail", False),
        ('pytest --seed "$ALLCLOSE_SEED"', False),
        ('pytest "$(date)"', False),
        ("PATH=. python check.py", False),
        ("pytest-watch", False),
        ("./run.sh", False),
        ("pytest '", False),
    ],
)
def test_only_a_command_that_is_one_python_and_nothing_else_is_forked(line, wanted):
    assert is_python_alone(line) == wanted
