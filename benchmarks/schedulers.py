"""What a push to 500 issues costs the schedulers, with and without a review of each, for one scheduler and for two.

    python -m benchmarks.schedulers [--issues 500]

Starts its own PostgreSQL. The issues are those of `benchmarks.scale` with a shorter history: each has 5 cases on 2
environments, two in five are fixed, and one in twenty is flaky. Each scheduler is a process. It is timed while it plans
the push and while it takes in the results, and nothing else runs meanwhile but the database. The flaky issues cost more
or less from push to push, so only the first row has them. Reviewing each issue is timed on a sample of the others.
"""

import argparse
import os
import time
from multiprocessing import get_context
from tempfile import TemporaryDirectory
from typing import NamedTuple
from uuid import UUID

from django.db import connection, transaction
from django.db.models import Field, Q

from tests.servers import Postgres
from tracker.base.text import count
from tracker.ops.startup import open_database

STORIES, REVISIONS = 20, 30
EVERY_ISSUE, SETTLED, SAMPLE = Q(), ~Q(settled_under=""), Q(number__lte=5 * STORIES)
ID_STEP = 10**6  # between the ids of a row's copies


class Cost(NamedTuple):
    issues: int
    planning: float  # seconds
    results: float
    runs: int
    cpu: float  # seconds, of the schedulers without the database

    @property
    def rate(self) -> float:
        return self.runs / (self.planning + self.results)

    def __str__(self) -> str:
        milliseconds = "".join(f"{1000 * seconds / self.issues:>10.1f}" for seconds in (self.planning, self.results))
        cpu = f"{1000 * self.cpu / self.runs:>12.2f}"
        return f"{self.issues:>8}{milliseconds}{self.planning + self.results:>10.1f}{self.rate:>10,.0f}{cpu}"


def make_issues(issues: int) -> None:
    """One for each story, through real reviews, and then copies of those."""
    from benchmarks.scale.history import analyse, generate
    from tracker.models import AdhocRun, Blocker, Case, CaseStatus, Event, Experiment, Issue, Job, Run, Summary

    generate(STORIES, STORIES, REVISIONS, projects=1, flake_seconds=0)
    for _ in range(2):
        push(schedulers=1)
    tables = [Issue, Case, Run, CaseStatus, Blocker, Event, Summary, AdhocRun, Experiment, Job]

    def copied(field: "Field[object, object]") -> str:
        column = connection.ops.quote_name(str(field.column))
        if field.primary_key or field.related_model in tables or field.name in ("lead_case", "job_number"):
            return f"{column} + copy * {ID_STEP}"
        return f"{column} + copy * {STORIES}" if field.name == "number" else column

    with transaction.atomic(), connection.cursor() as sql:
        for model in tables:
            table, fields = model._meta.db_table, model._meta.concrete_fields
            columns = ", ".join(connection.ops.quote_name(str(field.column)) for field in fields)
            rows = f"{table}, generate_series(1, {issues // STORIES - 1}) copy"
            sql.execute(f"INSERT INTO {table} ({columns}) SELECT {', '.join(map(copied, fields))} FROM {rows}")
            if model is not Summary:
                sql.execute(f"SELECT setval(pg_get_serial_sequence('{table}', 'id'), {issues * ID_STEP})")
    Issue.objects.update(settled_at_run=issues * ID_STEP)
    analyse()


def push(schedulers: int, among: Q = EVERY_ISSUE, *, review_each: bool = False) -> Cost:
    """The other issues lose their marks, and so cost nothing."""
    from benchmarks.scale.history import push_to
    from tracker.models import Issue, Project, Run

    issues = list(Issue.objects.filter(among).values_list("pk", flat=True))

    def timed() -> float:
        Issue.objects.exclude(pk__in=issues).update(needs_review=False)
        if review_each:
            Issue.objects.filter(pk__in=issues).update(settled_under="")
        connection.close()
        processes = [get_context("fork").Process(target=review) for _ in range(schedulers)]
        began = time.perf_counter()
        for process in processes:
            process.start()
        for process in processes:
            process.join()
        seconds = time.perf_counter() - began
        assert not Issue.objects.filter(needs_review=True).exists()
        return seconds

    before, cpu = Run.objects.latest("pk").pk, _cpu_of_schedulers()
    push_to(Project.objects.get())
    planning = timed()
    run_jobs()
    results, runs = timed(), Run.objects.filter(pk__gt=before, case__issue__in=issues).count()
    return Cost(len(issues), planning, results, runs, _cpu_of_schedulers() - cpu)


def _cpu_of_schedulers() -> float:
    return os.times().children_user + os.times().children_system


def review() -> None:
    from tracker.models import Issue
    from tracker.review.issue import review_due

    review_due(Issue.objects.all())


def run_jobs() -> None:
    """As a runner would, but without HTTP."""
    from benchmarks.scale.history import results_of
    from tracker.jobs import claims, leases
    from tracker.models import Environment, Token
    from workers.protocol import Claim, Progress

    for environment in Environment.objects.all():
        asking = Claim(runner="synthetic", installs_packages=True, environment=environment.pk)
        while batch := claims.claim(asking, Token()):
            leases.report(UUID(batch.lease), Progress(results=results_of(batch, STORIES, REVISIONS), finished=True))


def measure(label: str, schedulers: int, among: Q = EVERY_ISSUE, *, review_each: bool = False) -> Cost:
    cost = push(schedulers, among, review_each=review_each)
    print(f"{label + ', ' + count(schedulers, 'scheduler'):<36}{cost}", flush=True)
    return cost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--issues", type=int, default=500, help=f"a multiple of {STORIES}")
    issues = parser.parse_args().issues
    with TemporaryDirectory() as home, Postgres() as server:
        os.environ.update(ALLCLOSE_HOME=home, DATABASE_URL=server.url)
        open_database()
        make_issues(issues)
        headings = "".join(f"{each:>10}" for each in ("ms/plan", "ms/result", "seconds", "runs/s"))
        print(f"{f'A push, on {os.cpu_count()} cores':<36}{'issues':>8}{headings}{'CPU ms/run':>12}")
        whole = measure("Every issue", 1)
        one, two = (measure("Settled issues", number, SETTLED) for number in (1, 2))
        each, each_by_two = (measure("Reviewing each", number, SETTLED & SAMPLE, review_each=True) for number in (1, 2))
    for label, faster, slower in (
        ("Every issue, against reviewing each", whole, each),
        ("Settled issues, against reviewing each", one, each),
        ("Two schedulers against one, on settled issues", two, one),
        ("Two schedulers against one, reviewing each", each_by_two, each),
    ):
        print(f"{label}: {faster.rate / slower.rate:.2f} times as fast")


if __name__ == "__main__":
    main()
