import httpx
import pytest

from benchmarks.kill_test import kill_test
from tests.repository import BAD, CHECK, Repository
from tests.servers import SocketRedis, wait_until
from tests.team import Team


@pytest.mark.slow
def test_no_run_is_lost_or_counted_twice_when_every_part_is_killed(tmp_path):
    tally = kill_test(tmp_path, runs=100, seed=0, seconds_between_kills=1.5)
    assert (tally.faults, tally.requested) == ([], 100)
    assert tally.kills >= 7


@pytest.mark.slow
def test_a_scheduler_that_starts_before_its_database_waits_for_it(tmp_path):
    with Team(tmp_path) as team:
        team.start_tracker()
        repository = Repository(tmp_path / "repository")
        repository.commit()
        team.parts["scheduler"].kill()
        team.allclose("project", "add", "p", "--git", repository.path)
        team.allclose("case", "add", "p", "--issue", 1, "--name", "k", "--command", "exit 1")
        team.parts["postgres"].kill()
        team.parts["scheduler"].start()
        wait_until(lambda: "Trying again for 60 s" in (tmp_path / "scheduler.log").read_text())
        team.parts["postgres"].start()
        wait_until(lambda: team.query("SELECT 1 FROM tracker_job"))
        assert team.parts["scheduler"].process.poll() is None


@pytest.mark.slow
def test_every_part_works_with_redis_on_a_socket(tmp_path, repository):
    repository.commit(BAD)
    with Team(tmp_path, SocketRedis) as team:
        team.allclose("project", "add", "p", "--git", repository.path)
        team.allclose("case", "add", "p", "--issue", 1, "--name", "k", "--command", CHECK)
        team.start_tracker()
        team.start_runner("runner-cuda", "p/local")
        wait_until(lambda: team.query("SELECT 1 FROM tracker_run WHERE outcome = 'mismatch'"))
        assert "Redis takes messages" in team.allclose("doctor")
        team.allclose("person", "add", "prometheus")
        token = team.allclose("token", "add", "metrics", "--person", "prometheus").strip()
        metrics = httpx.get(f"{team.url}/metrics", headers={"Authorization": f"Bearer {token}"}, trust_env=False)
        assert 'allclose_live_slots{environment="local",project="p"} 1.0' in metrics.text
        assert list(team.parts["redis"].connect().info("keyspace")) == ["db3"]
