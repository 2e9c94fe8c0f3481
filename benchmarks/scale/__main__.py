"""Pages, planning and storing on a synthetic year of 2,000 issues, and on a tenth of it.

    python -m benchmarks.scale [--only tenth full sqlite] [--postgresql URL --keep FOLDER]

Starts its own PostgreSQL and Redis. To make the histories only once, name a server on which the databases
allclose_tenth and allclose_full may be made, and a folder for SQLite's. Exits 1 if a target is missed.
"""

import argparse
import json
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx
import numpy as np
import psycopg

from benchmarks.scale.readers import WITH_ITS_CHART, read_alone
from tests.servers import Postgres, Redis, free_port, wait_until
from tests.team import Service
from tracker.home import open_database

ISSUES = {"tenth": 200, "full": 2000, "sqlite": 200}
MOST_MILLISECONDS, MOST_GROWTH, FEWEST_RESULTS = 200, 1.5, 2000


def measure_in(variables: dict[str, str], *arguments: Any) -> dict[str, Any]:
    """In a new process, since Django opens one database."""
    os.environ.update(variables)
    open_database()
    from benchmarks.scale.measure import measure

    return measure(*arguments)


@contextmanager
def serving(variables: dict[str, str], processes: int) -> Iterator[str]:
    home, port = Path(variables["ALLCLOSE_HOME"]), free_port()
    home.mkdir(parents=True, exist_ok=True)
    arguments = ["serve", "--no-scheduler", "--port", str(port), "--processes", str(processes)]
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


def report(figures: dict[str, dict[str, Any]]) -> bool:
    """Whether every target is met."""
    print(f"{'':<50}", *(f"{name:>16}" for name in figures))
    first = next(iter(figures.values()))
    for label in (label for label, value in first.items() if not isinstance(value, dict)):
        print(f"{label:<50}", *(f"{each[label]:>16,.1f}" for each in figures.values()))
    print("\nMilliseconds: the median alone, then the 95th percentile among ten readers while results stream in")
    slow, grown = set(), set()
    for page in first["alone"]:
        cells = []
        for name, each in figures.items():
            loaded = np.percentile(each["together"].get(page, [np.inf]), 95)
            cells.append(f"{each['alone'][page]:>10.0f} {loaded:>5.0f}")
            slow |= {f"{page} ({name})"} if not loaded < MOST_MILLISECONDS else set()
        if {"tenth", "full"} <= figures.keys():
            growth = figures["full"]["alone"][page] / figures["tenth"]["alone"][page]
            cells.append(f"{growth:>6.2f} times")
            grown |= {page} if growth > MOST_GROWTH else set()
        print(f"{page:<50}", *cells)
    for both in sorted(name for name in first["together"] if name.endswith(WITH_ITS_CHART)):
        print(f"{both:<50}", *(f"{np.percentile(each['together'][both], 95):>16.0f}" for each in figures.values()))
    everything = [
        np.concatenate([each["together"].get(page, []) for page in each["alone"]]) for each in figures.values()
    ]
    print(f"{'All requests':<50}", *(f"{len(times):>9}: {np.percentile(times, 95):>5.0f}" for times in everything))
    starved = [name for name, each in figures.items() if each["results stored a second"] < FEWEST_RESULTS]
    misses = {
        f"Over {MOST_MILLISECONDS} ms": slow,
        f"Over {MOST_GROWTH} times": grown,
        f"Under {FEWEST_RESULTS:,} results a second": starved,
    }
    for target, missed in misses.items():
        print(f"{target}: {json.dumps(sorted(missed)) if missed else 'none'}")
    return not any(misses.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=ISSUES, default=list(ISSUES))
    parser.add_argument("--postgresql", metavar="URL")
    parser.add_argument("--keep", metavar="FOLDER", type=Path)
    parser.add_argument("--seconds", type=float, default=420, help="of reading together")
    parser.add_argument("--pause", type=float, default=1, help="seconds between a reader's requests")
    parser.add_argument("--stream", type=int, default=50, help="results a second")
    parser.add_argument("--processes", type=int, default=4, help="of the server")
    options = parser.parse_args()
    figures = {}
    with ExitStack() as stack:
        folder = options.keep or Path(stack.enter_context(TemporaryDirectory()))
        server, redis = options.postgresql or stack.enter_context(Postgres()).url, stack.enter_context(Redis())
        for name in options.only:
            database = "" if name == "sqlite" else database_on(server, name)
            variables = {"ALLCLOSE_HOME": str(folder / name), "DATABASE_URL": database, "REDIS_URL": redis.url}
            url = stack.enter_context(serving(variables, options.processes))
            terms = (url, ISSUES[name], options.seconds, options.pause, options.stream)
            with ProcessPoolExecutor(1, get_context("fork")) as apart:
                figures[name] = apart.submit(measure_in, variables, *terms).result()
        alone = read_alone({name: each.pop("site") for name, each in figures.items()})
    return not report({name: each | {"alone": alone[name]} for name, each in figures.items()})


if __name__ == "__main__":
    sys.exit(main())
