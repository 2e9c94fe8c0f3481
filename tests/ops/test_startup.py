import pytest

from tests.support import CHECK, GOOD


@pytest.mark.slow
def test_a_command_that_had_threads_leaves_all_its_data_in_the_database_file(allclose, repository):
    head = repository.commit(GOOD)
    allclose("project", "add", "p", "--git", repository.path)
    allclose("case", "add", "p", "--issue", 1, "--name", "check", "--command", CHECK)
    assert "1 run: 1 pass" in allclose("verify", "p", "--revision", head)
    assert not list(allclose.home.glob("*-wal"))
