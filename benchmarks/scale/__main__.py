"""Pages, planning and storing on a synthetic year of 2,000 issues, and on a tenth of it.

    python -m benchmarks.scale [--issues N] [--only tenth full sqlite] [--postgresql URL --keep FOLDER]

Starts its own PostgreSQL and Redis. To make the histories only once, name a server on which the databases
allclose_tenth and allclose_full may be made, and a folder for SQLite's. Exits 1 if a target is missed.
"""

import argparse
import json
import os
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import httpx
import psycopg

from tests.servers import Postgres, Redis, free_port, wait_until
from tests.team import Service
from tracker.ops.startup import open_database

DIVISORS = {"tenth": 10, "full": 1, "sqlite": 10}  # of the number of issues
FEWEST_ISSUES = 200  # so that each history has both open and closed ones
ISSUES_PER_STORY = 20  # in the full history; the smaller ones tell the same stories
MOST_GROWTH = 1.5  # of a page's time, for ten times the data
FEWEST_RESULTS = 2000  # stored a second
ROUNDS = 51


def measure_in(variables: dict[str, str], url: str, issues: int, stories: int) -> Any:
    """In a new process, since Django opens one database."""
    os.environ.update(variables)
    open_database()
    from benchmarks.scale.measure import measure

    return measure(url, issues, stories)


@contextmanager
def serving(variables: dict[str, str]) -> Iterator[str]:
    home, port = Path(variables["ALLCLOSE_HOME"]), free_port()
    home.mkdir(parents=True, exist_ok=True)
    arguments = ["serve", "--no-scheduler", "--port", str(port)]
    server = Service(arguments, os.environ | variables, home / "server.log")
    try:
        wait_until(lambda: is_up(f"http://127.0.0.1:{port}"), 300)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.stop()


def is_up(url: str) -> bool:
    try:
        return httpx.get(f"{url}/healthz", trust_env=False).is_success
    except httpx.TransportError:
        return False


def database_on(server: str, name: str) -> str:
    with psycopg.connect(server, autocommit=True) as connection, suppress(psycopg.errors.DuplicateDatabase):
        connection.execute(f"CREATE DATABASE allclose_{name}")
    return f"{server.rpartition('/')[0]}/allclose_{name}"


def time_pages(sites: dict[str, tuple[httpx.Client, dict[str, str]]]) -> dict[str, dict[str, float]]:
    """Median milliseconds by page and history. The histories take turns, so that a slow spell hits them all."""
    times: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    _, pages = next(iter(sites.values()))
    for page in ROUNDS * list(pages):
        for name, (client, addresses) in sites.items():
            began = time.perf_counter()
            client.get(addresses[page]).raise_for_status()
            times[page][name].append(1000 * (time.perf_counter() - began))
    return {page: {name: median(each) for name, each in times[page].items()} for page in pages}


def report(figures: dict[str, dict[str, float]], pages: dict[str, dict[str, float]]) -> bool:
    """Prints the tables, and says whether every target is met."""
    print(f"{'':<50}", *(f"{name:>16}" for name in figures))
    for label in next(iter(figures.values())):
        print(f"{label:<50}", *(f"{each[label]:>16,.1f}" for each in figures.values()))
    print(f"\nMilliseconds: the median of {ROUNDS} requests")
    grown = []
    for page, times in pages.items():
        cells = [f"{each:>16.0f}" for each in times.values()]
        if {"tenth", "full"} <= times.keys():
            growth = times["full"] / times["tenth"]
            cells.append(f"{growth:>6.2f} times")
            if growth > MOST_GROWTH:
                grown.append(page)
        print(f"{page:<50}", *cells)
    slow = [name for name, each in figures.items() if each["results stored a second"] < FEWEST_RESULTS]
    for target, missed in ((f"Over {MOST_GROWTH} times", grown), (f"Under {FEWEST_RESULTS:,} results a second", slow)):
        print(f"{target}: {json.dumps(sorted(missed)) if missed else 'none'}")
    return not (grown or slow)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=DIVISORS, default=list(DIVISORS))
    parser.add_argument("--issues", type=int, default=2000, help="in the full history")
    parser.add_argument("--postgresql", metavar="URL")
    parser.add_argument("--keep", metavar="FOLDER", type=Path)
    options = parser.parse_args()
    if options.issues < FEWEST_ISSUES:
        parser.error(f"--issues must be at least {FEWEST_ISSUES}.")
    figures, sites = {}, {}
    with ExitStack() as stack:
        folder = options.keep or Path(stack.enter_context(TemporaryDirectory()))
        server, redis = options.postgresql or stack.enter_context(Postgres()).url, stack.enter_context(Redis())
        for name in options.only:
            database = "" if name == "sqlite" else database_on(server, name)
            variables = {"ALLCLOSE_HOME": str(folder / name), "DATABASE_URL": database, "REDIS_URL": redis.url}
            url = stack.enter_context(serving(variables))
            size = options.issues // DIVISORS[name], max(1, options.issues // ISSUES_PER_STORY)
            with ProcessPoolExecutor(1, get_context("fork")) as apart:
                figures[name], headers, addresses = apart.submit(measure_in, variables, url, *size).result()
            client = httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=60)
            sites[name] = stack.enter_context(client), addresses
        pages = time_pages(sites)
    return not report(figures, pages)


if __name__ == "__main__":
    sys.exit(main())
