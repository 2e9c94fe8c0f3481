"""What a push to 500 issues costs the schedulers, with and without a review of each, for one scheduler and for two.

    python -m benchmarks.schedulers [--issues 500]

Starts its own PostgreSQL. The issues are those of `benchmarks.scale` with a shorter history: each has 5 cases on 2
environments, two in five are fixed, and one in twenty is flaky. Each scheduler is a process. It is timed while it plans
the push and while it takes in the results, and nothing else runs meanwhile but the database.
"""

import argparse
import os
import time
from multiprocessing import get_context
from tempfile import TemporaryDirectory
from typing import NamedTuple
from uuid import UUID

from django.db import connection, transaction
from django.db.models import Field

from tests.servers import Postgres
from tracker.ops.startup import open_database

STORIES, REVISIONS = 20, 30
ID_STEP = 10**6  # between the ids of a row's copies


class Cost(NamedTuple):
    planning: float  # seconds
    results: float
    runs: int

    @property
    def seconds(self) -> float:
        return self.planning + self.results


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


def push(schedulers: int, *, review_each: bool = False) -> Cost:
    from benchmarks.scale.history import push_to
    from tracker.models import Issue, Project

    def timed() -> float:
        if review_each:
            Issue.objects.update(settled_under="")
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

    push_to(Project.objects.get())
    planning, runs = timed(), run_jobs()
    return Cost(planning, timed(), runs)


def review() -> None:
    from tracker.models import Issue
    from tracker.review.issue import review_due

    review_due(Issue.objects.all())


def run_jobs() -> int:
    """As a runner would, but without HTTP. Gives the number of runs."""
    from benchmarks.scale.history import results_of
    from tracker.jobs import claims, leases
    from tracker.models import Environment, Run, Token
    from workers.protocol import Claim, Progress

    before = Run.objects.count()
    for environment in Environment.objects.all():
        asking = Claim(runner="synthetic", installs_packages=True, environment=environment.pk)
        while batch := claims.claim(asking, Token()):
            leases.report(UUID(batch.lease), Progress(results=results_of(batch, STORIES, REVISIONS), finished=True))
    return Run.objects.count() - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--issues", type=int, default=500, help=f"a multiple of {STORIES}")
    issues = parser.parse_args().issues
    with TemporaryDirectory() as home, Postgres() as server:
        os.environ.update(ALLCLOSE_HOME=home, DATABASE_URL=server.url)
        open_database()
        make_issues(issues)
        costs = {(each, number): push(number, review_each=each) for each in (False, True) for number in (1, 2)}
    print(f"A push to {issues} issues, on {os.cpu_count()} cores")
    print(f"{'':<36}{'planning':>10}{'results':>10}{'runs':>8}{'runs a second':>15}")
    for (each, number), cost in costs.items():
        label = f"{'Reviewing each' if each else 'As it is'}, {number} scheduler{'s' * (number > 1)}"
        rate = cost.runs / cost.seconds
        print(f"{label:<36}{cost.planning:>8.1f} s{cost.results:>8.1f} s{cost.runs:>8,}{rate:>15,.0f}")
    seconds = {key: cost.seconds for key, cost in costs.items()}
    print(f"As it is, against reviewing each: {seconds[True, 1] / seconds[False, 1]:.1f} times as fast")
    print(f"Two schedulers against one, as it is: {seconds[False, 1] / seconds[False, 2]:.2f} times as fast")
    print(f"Two schedulers against one, reviewing each: {seconds[True, 1] / seconds[True, 2]:.2f} times as fast")


if __name__ == "__main__":
    main()
