"""GitHub adds and retires versions of its API."""

import pytest

OLD, NEW = "2022-11-28", "2026-03-10"


@pytest.mark.parametrize(
    ("offered", "retired", "used"), [({OLD, NEW}, set(), NEW), ({NEW}, {OLD}, NEW), ({OLD}, set(), OLD)]
)
@pytest.mark.slow
def test_the_newest_version_that_the_server_takes_is_used(github, fixed, offered, retired, used):
    github.versions, github.retired, github.versions_asked = offered, retired, []
    assert (fixed.send(), fixed.told()) == ("", (1, "closed"))
    assert set(github.versions_asked[1:]) == {used}


@pytest.mark.parametrize(("chosen", "retired"), [(OLD, {OLD}), ("", {OLD, NEW}), ("2021-01-01", set())])
@pytest.mark.slow
def test_a_refused_version_deletes_nothing_and_drops_no_message(github, fixed, settings, chosen, retired):
    settings.GITHUB_API_VERSION, github.retired = chosen, retired
    assert "set ALLCLOSE_GITHUB_API_VERSION" in fixed.sync()
    fixed.send()
    assert (fixed.issue.upstream_state, fixed.states()) == ("open", ["pending"])

    settings.GITHUB_API_VERSION = "2028-01-01"
    github.versions.add("2028-01-01")
    assert (fixed.send(), fixed.told()) == ("", (1, "closed"))
