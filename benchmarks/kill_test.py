"""Kill every part of a team's Allclose at random while it works, and check that no run is lost or counted twice.

    python -m benchmarks.kill_test [--runs 5000] [--seed 0]

Two runners, two schedulers, the server, Redis and PostgreSQL each get SIGKILL in turn, in shuffled order, and are
started again. Of five issues, two are really fixed, one never is, and two are flaky and never fixed. Each run also
writes its seed to a file, which is compared with what was stored. Exits 1 on any fault.
"""

import argparse
import random
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.repository import BAD, GOOD, Repository
from tests.servers import wait_until
from tests.team import Team

KERNELS = {
    1: (BAD, GOOD),
    2: (BAD, GOOD),
    3: (BAD, BAD),
    4: 2 * (f"[ $((ALLCLOSE_SEED % 2)) = 0 ] && exit 0; {BAD}",),
    5: 2 * (f"[ $((ALLCLOSE_SEED % 4)) != 0 ] && exit 0; {BAD}",),
}
FIXED = {1, 2}
PENDING = "SELECT (SELECT count(*) FROM tracker_job) + (SELECT count(*) FROM tracker_issue WHERE needs_review)"
ON_THE_PUSH = (
    "SELECT case_id FROM tracker_run JOIN tracker_revision v ON v.id = revision_id"
    " WHERE position = 2 AND purpose = 'head'"
)


@dataclass
class Tally:
    requested: int
    stored: int
    executed: int
    kills: int
    faults: list[str]


def kill_test(folder: Path, runs: int, seed: int, seconds_between_kills: float = 4.0) -> Tally:
    rng = random.Random(seed)
    repository = Repository(folder / "repository")
    bad, head = (repository.commit(files={f"src/{n}.sh": pair[at] for n, pair in KERNELS.items()}) for at in (0, 1))
    executed = folder / "executed"
    with Team(folder, ALLCLOSE_LEASE_SECONDS="6") as team:
        team.allclose("project", "add", "p", "--git", repository.path, "--allow-path", folder)
        for number in KERNELS:
            command = f'echo {number} $ALLCLOSE_SEED >> {executed}; n={number}; . "./src/$n.sh"'
            team.allclose(
                "case", "add", "p", "--issue", number, "--name", "k", "--command", command, "--known-bad", bad
            )
        requested = _request_runs(team, runs, rng)
        team.start_tracker(schedulers=2)
        for runner in ("runner-rocm", "runner-cuda"):
            team.start_runner(runner, "p/local")

        kills = 0
        while not kills or team.query("SELECT 1 FROM tracker_job WHERE purpose = 'requested' LIMIT 1"):
            for name in rng.sample(sorted(team.parts), len(team.parts)):
                time.sleep(rng.uniform(0, 2 * seconds_between_kills))
                team.parts[name].kill()
                time.sleep(rng.uniform(0, seconds_between_kills / 4))
                team.parts[name].start()
                kills += 1
        team.restart_the_stopped()
        wait_until(lambda: team.query(PENDING) == [(0,)], seconds=600)

        repository.commit()  # which settled issues follow without a review
        team.query("UPDATE tracker_project SET polled_at = NULL RETURNING id")
        wait_until(lambda: len(team.query(ON_THE_PUSH)) >= len(KERNELS) and team.query(PENDING) == [(0,)])

        tip_runs = team.query(ON_THE_PUSH)
        stored = team.query(
            "SELECT job_number, number, seed, outcome FROM tracker_run r"
            " JOIN tracker_case c ON c.id = case_id JOIN tracker_issue i ON i.id = issue_id"
        )
        closes = team.query(
            "SELECT number FROM tracker_event e JOIN tracker_issue i ON i.id = issue_id WHERE kind = 'closed'"
        )
        fixes = {issue["number"]: issue["fixed_by"] for issue in team.issues("p") if issue["state"] == "closed"}

    lines = executed.read_text().splitlines()
    ran = set(lines)
    answered = [job for job, _, _, outcome in stored if outcome != "inconclusive"]
    checks = {
        "runs were lost": requested - set(answered),
        "runs were counted twice": len(stored) - len({(number, seed) for _, number, seed, _ in stored}),
        "runs were stored that never ran": [job for job, number, seed, _ in stored if f"{number} {seed}" not in ran],
        "the push was planned twice": len(tip_runs) != len(KERNELS),
        "the wrong issues closed": sorted(number for (number,) in closes) != sorted(FIXED),
        "the wrong fixes were named": fixes != dict.fromkeys(FIXED, head),
    }
    return Tally(len(requested), len(stored), len(lines), kills, [fault for fault, found in checks.items() if found])


def _request_runs(team: Team, runs: int, rng: random.Random) -> set[int]:
    """Straight into the queue, as `verify --revision` would wait for them and so need killing too."""
    each = runs // (2 * len(KERNELS))
    jobs = team.query(
        "INSERT INTO tracker_job"
        " (case_id, revision_id, environment_id, purpose, seed, likely_seconds, rank, leases_lost, created_at)"
        f" SELECT c.id, r.id, e.id, 'requested', {rng.randrange(2**30)} + n + {each} * r.position, 0.5, now(), 0, now()"
        f" FROM generate_series(1, {each}) n, tracker_case c, tracker_revision r, tracker_environment e RETURNING id"
    )
    return {job for (job,) in jobs}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    started = time.monotonic()
    with TemporaryDirectory() as folder:
        tally = kill_test(Path(folder), options.runs, options.seed)
    print(f"{tally.kills} kills in {time.monotonic() - started:.0f} s; {tally.requested:,} runs requested")
    print(f"{tally.stored:,} stored with the policy's own; {tally.executed - tally.stored:,} had to be run again")
    print("; ".join(tally.faults) or "No run lost or counted twice, and no issue wrongly closed")
    return bool(tally.faults)


if __name__ == "__main__":
    sys.exit(main())
