from benchmarks.closing_simulation import score, targets


def test_a_short_simulation_meets_every_target():
    results = targets([score(number, seed=1, commits=100) for number in range(400)])
    assert [(label, figure) for label, figure, met in results if not met] == []
