"""What a runner says of a build while it lasts."""

import pytest

from tests.workers.support import wait_until
from workers.builds import watch as watching
from workers.builds.watch import BuildWatch
from workers.protocol import LIVE_LOG_BYTES
from workers.shared.masking import Mask

KEY = "k1\nk2\nthe-third-line-of-the-key\nk4"


@pytest.fixture
def watch(monkeypatch):
    monkeypatch.setattr(watching, "NEWS_SECONDS", 0)
    watch = BuildWatch(Mask([("TOKEN", "made-up-token-1234567"), ("KEY", KEY)], parts=True))
    with watch.watching("1.0", other_tests=False):
        yield watch


def log_after(watch, output):
    watch.write(output)
    [news] = watch.news()
    return news.log


def test_a_secret_is_never_sent_however_the_output_is_cut(watch):
    output = f"é made-up-token-1234567\n{KEY}\ndone\n".encode()
    logs = [log_after(watch, bytes([byte])) for byte in output]
    assert list(dict.fromkeys(logs)) == [None, "é $TOKEN\n", "é $TOKEN\n$KEY\n", "é $TOKEN\n$KEY\ndone\n"]


def test_a_secret_is_never_sent_as_it_leaves_the_window(watch):
    secrets = f"...\nmade-up-token-1234567\n{KEY}\n".encode()
    watch.write(secrets + b"." * (LIVE_LOG_BYTES - len(secrets)))
    logs = [log_after(watch, b"\n").strip(".\n") for _ in secrets]
    assert list(dict.fromkeys(logs)) == ["$TOKEN\n$KEY", "$KEY", ""]


def test_a_flood_is_bounded_and_counted(watch):
    for _ in range(20):
        watch.write(b"a warning\n" * 100_000)
    [news] = watch.news()
    assert LIVE_LOG_BYTES - 20 < len(news.log) <= LIVE_LOG_BYTES
    assert (set(news.log.splitlines()), news.lines) == ({"a warning"}, 2_000_000)
    assert log_after(watch, b"x" * 2 * LIVE_LOG_BYTES + b"\n") == ""


def test_a_quick_build_is_not_mentioned():
    watch = BuildWatch()
    with watch.watching("1.0", other_tests=False):
        assert watch.news() == []
    assert watch.news() == []


@pytest.mark.slow
def test_a_second_slot_waits_for_the_build_and_sees_it_end(bench, repository, tmp_path):
    gate = tmp_path / "gate"
    gate.mkdir()
    source = repository.commit({"a": "a"}, f"echo compiling; until test -e {gate}/open; do sleep 0.05; done; echo done")
    for _ in range(2):
        bench.queue(bench.job("command", "true"), source=source, allowed_paths=[str(gate)])
    threads = [bench.work_in_thread(bench.new_runner()) for _ in range(2)]

    def newest():
        by_id = {each.id: each for progress in list(bench.progress) for each in progress.building}
        return sorted((each.stage, each.ending, each.lines) for each in by_id.values())

    wait_until(lambda: newest() == [("awaits_build", None, 0), ("builds", None, 1)])
    (gate / "open").touch()
    for thread in threads:
        thread.join()
    assert newest() == [("awaits_build", "built", 0), ("builds", "built", 2)]
    assert sorted(report.cached for report in bench.builds) == [False, True]
