"""The time from a signed push webhook to a stored result, on PostgreSQL and Redis with a separate runner.

    python -m benchmarks.push_latency [--pushes 20]

The project has no build and its case is `exit 1`, so all of the time is Allclose's own, git included. Exits 1 if any
push takes 2 seconds.
"""

import argparse
import hmac
import json
import random
import statistics
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

from tests.repository import Repository
from tests.servers import wait_until
from tests.team import Team

TARGET_SECONDS = 2.0
SECRET = "benchmark"
STORED = "SELECT 1 FROM tracker_run r JOIN tracker_revision v ON v.id = revision_id WHERE v.name = %s"


def push(team: Team, commit: str) -> None:
    body = json.dumps({"ref": "refs/heads/main", "after": commit, "repository": {"full_name": "acme/p"}}).encode()
    headers = {
        "Content-Type": "application/json",
        "X-GitHub-Event": "push",
        "X-GitHub-Delivery": commit,
        "X-Hub-Signature-256": "sha256=" + hmac.new(SECRET.encode(), body, "sha256").hexdigest(),
    }
    httpx.post(f"{team.url}/webhooks/github/", content=body, headers=headers, trust_env=False).raise_for_status()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pushes", type=int, default=20)
    options, rng, taken = parser.parse_args(), random.Random(0), []
    with TemporaryDirectory() as folder, Team(Path(folder), ALLCLOSE_GITHUB_WEBHOOK_SECRET=SECRET) as team:
        repository = Repository(Path(folder) / "repository")
        repository.commit()
        team.allclose("project", "add", "p", "--git", repository.path, "--github", "acme/p")
        team.allclose("case", "add", "p", "--issue", 1, "--name", "k", "--command", "exit 1")
        team.start_tracker()
        team.start_runner("runner-cuda", "p/local")
        wait_until(lambda: len(team.query("SELECT 1 FROM tracker_run")) >= 2)
        with team.parts["postgres"].connect() as database:
            for _ in range(options.pushes):
                commit = repository.commit()
                time.sleep(rng.uniform(0.5, 1.5))  # to meet the loops at any phase
                started = time.perf_counter()
                push(team, commit)
                while not database.execute(STORED, [commit]).fetchone() and time.perf_counter() - started < 60:
                    time.sleep(0.01)
                taken.append(time.perf_counter() - started)
    print(f"{len(taken)} pushes: median {statistics.median(taken):.2f} s, slowest {max(taken):.2f} s")
    return max(taken) >= TARGET_SECONDS


if __name__ == "__main__":
    sys.exit(main())
