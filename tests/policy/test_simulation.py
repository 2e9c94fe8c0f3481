import pytest

from benchmarks.closing_simulation import KINDS, row, score


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind.most_wrong <= 0.001], ids=lambda kind: kind.name)
def test_a_short_simulation_meets_every_target(kind):
    cells, met = row(kind, [score((kind, number), seed=1, commits=100) for number in range(40)])
    assert met, cells
