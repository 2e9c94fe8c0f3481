import pytest

from benchmarks.kill_test import kill_test


@pytest.mark.slow
def test_no_run_is_lost_or_counted_twice_when_every_part_is_killed(tmp_path):
    tally = kill_test(tmp_path, runs=100, seed=0, seconds_between_kills=1.5)
    assert (tally.faults, tally.requested) == ([], 100)
    assert tally.kills >= 6
