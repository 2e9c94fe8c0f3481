import pytest
from typer.testing import CliRunner

from tests.support import GOOD
from tests.web.world import World, wrong
from tracker.cli import app, narration
from tracker.models import Issue


def test_the_count_of_runs_is_carried_on_without_reading_them_all_again(db, monkeypatch, capsys):
    for name, value in {"MOST_RECOUNTED": 4, "SECONDS_BETWEEN_LOOKS": 0, "SECONDS_BETWEEN_COUNTS": 0}.items():
        monkeypatch.setattr(narration, name, value)
    world = World()
    case, narrator = world.case("dense", wrong()), narration.Narrator()

    def told_after(runs):
        world.record(case, wrong(), times=runs)
        Issue.objects.update(needs_review=False)
        narrator.tell()
        return capsys.readouterr().out.splitlines()[-1]

    assert told_after(3).startswith("Up to date after 3 runs")
    assert told_after(3).startswith("Up to date after 6 runs")
    case.runs.all().delete()
    assert told_after(2).startswith("Up to date after 8 runs")


@pytest.mark.slow
def test_verify_tells_the_events_that_came_after_its_last_look(tracked, repository, monkeypatch):
    monkeypatch.setattr(narration, "SECONDS_BETWEEN_LOOKS", 3600)
    tracked.add()
    tracked.verify()
    repository.commit(GOOD)
    output = CliRunner().invoke(app, ["verify", "kernels"], catch_exceptions=False).stdout
    issue = tracked.issue()
    assert output.splitlines().count(f"{issue}: {issue.events.get(kind='closed').text}") == 1
