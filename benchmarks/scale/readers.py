"""People who open pages. In a process of their own, so that the scheduler's work does not count as their wait."""

import random
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import cycle
from statistics import median

import httpx

READERS = 10
CHART = "chart/"  # after a page's address: what a browser fetches as soon as it has the page
WITH_ITS_CHART = " and its chart"


@dataclass
class Site:
    url: str
    headers: dict[str, str]
    addresses: dict[str, str]

    def client(self) -> httpx.Client:
        return httpx.Client(base_url=self.url, headers=self.headers, trust_env=False, timeout=60, verify=False)

    def time(self, client: httpx.Client, name: str) -> float:
        began = time.perf_counter()
        client.get(self.addresses[name]).raise_for_status()
        return 1000 * (time.perf_counter() - began)


def read_alone(sites: dict[str, Site], rounds: int = 51) -> dict[str, dict[str, float]]:
    """The medians, by site and address. The sites take turns, so that a change in the machine's speed hits them all."""
    times: dict[str, dict[str, list[float]]] = {name: defaultdict(list) for name in sites}
    with ExitStack() as stack:
        clients = {name: stack.enter_context(site.client()) for name, site in sites.items()}
        for address in rounds * list(next(iter(sites.values())).addresses):
            for name, site in sites.items():
                times[name][address].append(site.time(clients[name], address))
    return {name: {address: median(each) for address, each in times[name].items()} for name in sites}


def read_together(site: Site, seconds: float, pause: float) -> dict[str, list[float]]:
    """Each goes through all the addresses in an order of their own, with `pause` seconds between two on average."""
    times, end = defaultdict(list), time.monotonic() + seconds
    pages = [name for name in site.addresses if not name.endswith(CHART)]

    def read(seed: int) -> None:
        chance = random.Random(seed)
        with site.client() as client:
            for name in cycle(chance.sample(pages, len(pages))):
                time.sleep(chance.uniform(0, 2 * pause))
                if time.monotonic() > end:
                    return
                times[name].append(for_page := site.time(client, name))
                if name + CHART in site.addresses:
                    times[name + CHART].append(for_chart := site.time(client, name + CHART))
                    times[name + WITH_ITS_CHART].append(for_page + for_chart)

    with ThreadPoolExecutor(READERS) as pool:
        list(pool.map(read, range(READERS)))
    return times
