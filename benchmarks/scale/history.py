"""A synthetic history in an empty database. Every project and issue in it is labelled so.

Each story's runs are made once and then copied, in the order of time, to all the cases that share the story. Statuses,
blockers and closes come from the real review.
"""

import hashlib
import random
from collections.abc import Sequence
from datetime import datetime, timedelta

from django.db import connection, transaction
from django.db.models import F, OuterRef, Subquery
from django.utils import timezone

from benchmarks.scale.stories import Story
from tracker.issues.people import add_person
from tracker.jobs.results import run_of
from tracker.jobs.revisions import Listed, store_revisions
from tracker.models import (
    Build,
    Case,
    Environment,
    Event,
    Issue,
    Job,
    Label,
    Person,
    Project,
    Reproducer,
    Revision,
    Run,
)
from tracker.models.blobs import put
from tracker.policy import evidence
from tracker.policy.trend import Error
from tracker.policy.types import ROUTINE
from tracker.review.issue import review_issue
from tracker.review.runs import RunFacts, find_redundant
from workers.protocol import Batch, Outcome, ReproducerKind, Result

PROJECTS = 4
ENVIRONMENTS = ("gpu-a", "gpu-b")
CASES_PER_ISSUE = 5
REVISIONS = 306  # of each project, which makes 500 runs for each case
STORIES = 100
OPERATORS = ("Conv", "MatMul", "Softmax", "Resize", "ReduceSum", "Gather", "LayerNormalization")
YEAR = timedelta(days=365)


def generate(
    issues: int, stories: int = STORIES, revisions: int = REVISIONS, projects: int = PROJECTS, **settings: int
) -> None:
    if Project.objects.exists():
        raise SystemExit("The database is not empty.")
    with transaction.atomic():
        branches = [_add_project(f"synthetic-{number}", revisions, settings) for number in range(projects)]
        people = [None, *(add_person(f"synthetic-{number}", Person.Role.TRIAGER) for number in range(8))]
        labels = [Label.objects.create(name=name) for name in ("synthetic", "fp16", "fusion")]
        copies = []
        for number in range(stories):
            story, (project, branch) = Story.make_up(number, revisions), branches[number % projects]
            cases = [
                case
                for serial in range(number, issues, stories)
                for case in _add_issue(project, serial, story, branch, people, labels)
            ]
            _store_runs(story, cases[0], branch)
            copies += [(cases[0].pk, case.pk) for case in cases]
    _copy_runs(copies)
    analyse()
    for issue in Issue.objects.all():
        _review_until_settled(issue, story_of(issue.number, stories, revisions))
    _backdate_decisions()
    Job.objects.all().delete()  # experiments, which no synthetic model could serve
    analyse()


def story_of(issue_number: int, stories: int = STORIES, revisions: int = REVISIONS) -> Story:
    return Story.make_up((issue_number - 1) % stories, revisions)


def answer(job: Job, story: Story) -> Result:
    position = job.revision.position or 0
    failed = story.fails(position, ENVIRONMENTS.index(job.environment.name), random.Random(job.seed))
    return story.result(job.pk, position, failed=failed, fresh=job.purpose not in ROUTINE)


def results_of(batch: Batch, stories: int, revisions: int = REVISIONS) -> list[Result]:
    jobs = Job.objects.filter(lease=batch.lease).select_related("case__issue", "revision", "environment")
    return [
        answer(job, story_of(job.case.issue.number, stories, revisions))
        if job.case
        else Result(job=job.pk, outcome=Outcome.INCONCLUSIVE)
        for job in jobs.order_by("pk")
    ]


def push_to(project: Project) -> None:
    known = [Listed(*row) for row in project.revisions.order_by("position").values_list("name", "dated", "subject")]
    store_revisions(project, [*known, Listed(revision_name(project, len(known)), None, "Synthetic commit")])
    project.revisions.filter(position=len(known)).update(changed_lines=[])


def revision_name(project: Project, position: int) -> str:
    return hashlib.sha1(f"{project}/{position}".encode()).hexdigest()


def _add_project(name: str, revisions: int, settings: dict[str, int]) -> tuple[Project, list[Revision]]:
    project = Project.objects.create(name=name, kind=Project.Kind.GIT, location="synthetic", branch="main", **settings)
    environments = [Environment.objects.create(project=project, name=each) for each in ENVIRONMENTS]
    start = timezone.now() - YEAR
    branch = Revision.objects.bulk_create(
        Revision(
            project=project,
            name=revision_name(project, position),
            position=position,
            subject=f"Synthetic commit {position}",
            changed_lines=[],
            dated=start + YEAR * position / revisions,
        )
        for position in range(revisions)
    )
    project.revisions.update(seen_at=F("dated"))
    Build.objects.bulk_create(
        Build(revision=revision, environment=environment, succeeded=True, seconds=600, finished_at=_date(revision))
        for revision in branch
        for environment in environments
    )
    return project, branch


def _add_issue(
    project: Project,
    serial: int,
    story: Story,
    branch: Sequence[Revision],
    people: Sequence[Person | None],
    labels: Sequence[Label],
) -> list[Case]:
    operator, opened = OPERATORS[story.number % len(OPERATORS)], _date(branch[story.tracked_at])
    issue = project.issues.create(
        number=serial + 1,
        title=f"Synthetic: {operator} is inaccurate ({serial})",
        created_at=opened,
        priority=story.number % 7 % 5,
        assignee=people[story.number % 7 % len(people)],
    )
    issue.labels.set(labels[: 1 + story.number % len(labels)])
    issue.reports.create(text="A synthetic report.\n" * 50, digest=str(serial))
    notes = [(Event.Kind.OPENED, "Opened"), *[(Event.Kind.NOTE, "A synthetic note.")] * 4]
    notes += [(Event.Kind.WORSE, "A synthetic case is worse")] * (story.worse_at < len(branch))
    Event.objects.bulk_create(Event(issue=issue, kind=kind, text=text, created_at=opened) for kind, text in notes)
    content = f"Synthetic model {serial}".encode()
    blob = put(content)
    model = Reproducer.objects.create(kind=ReproducerKind.ONNX, blob=blob, size=len(content), operators=f" {operator} ")
    terms = {"reproducer": model, "approved": True, "rtol": 1e-3, "atol": 1e-7, "reported": {"kind": "mismatch"}}
    return Case.objects.bulk_create(
        Case(issue=issue, name=f"test_{operator.lower()}_{serial}_{each}", **terms) for each in range(CASES_PER_ISSUE)
    )


def _store_runs(story: Story, case: Case, branch: Sequence[Revision]) -> None:
    for index, environment in enumerate(case.issue.project.environments.all()):
        runs, facts = [], []
        for count, step in enumerate(story.steps(index, len(branch))):
            job = Job(revision=branch[step.position], environment=environment, purpose=step.purpose, seed=count)
            result = story.result(0, step.position, failed=step.failed, fresh=step.purpose not in ROUTINE)
            run = run_of(job, case, result, f"synthetic-{environment}")
            run.created_at = _date(branch[step.tip]) + timedelta(minutes=15, seconds=count % 600 / 1000)
            runs.append(run)
            facts.append(_facts(count, step.position, run))
        for count in find_redundant(facts, streak_needed=0):
            runs[count].redundant = True
        Run.objects.bulk_create(runs, batch_size=500)


def _facts(key: int, position: int, run: Run) -> RunFacts:
    failure = evidence.signatures(run.outcome, "", run.mismatched)
    error, meaning = Error(run.mismatch_percent, run.max_abs_diff), evidence.meaning_of(run.outcome, failure, failure)
    rest = (run.environment_id, run.purpose, run.fresh, run.seconds, run.created_at, None, run.seed, False)
    own_tests = {"epoch": run.epoch, "crossed": False, "tests_from": None, "tests_digest": run.tests_digest}
    return RunFacts(key, position, run.outcome, failure, error, *rest, **own_tests, meaning=meaning)


def _copy_runs(copies: Sequence[tuple[int, int]]) -> None:
    """In SQL, as five million model instances would take an hour."""
    names = [field.column for field in Run._meta.concrete_fields if field.name not in ("id", "case")]
    columns = ", ".join(map(connection.ops.quote_name, names))
    days = list(Run.objects.datetimes("created_at", "day"))
    with connection.cursor() as sql:
        sql.execute("CREATE TEMPORARY TABLE story AS SELECT * FROM tracker_run")
        sql.execute("CREATE INDEX story_by_time ON story (created_at)")
        sql.execute("CREATE TEMPORARY TABLE copies (original bigint, copy bigint)")
        sql.executemany("INSERT INTO copies VALUES (%s, %s)", copies)
        sql.execute("CREATE INDEX copies_by_original ON copies (original)")
        sql.execute("DELETE FROM tracker_run")
        for day in days:
            sql.execute(
                f"INSERT INTO tracker_run (case_id, {columns}) SELECT copy, {columns} FROM story"
                " JOIN copies ON original = case_id WHERE created_at >= %s AND created_at < %s ORDER BY story.id, copy",
                [connection.ops.adapt_datetimefield_value(each) for each in (day, day + timedelta(days=1))],
            )
        sql.execute("DROP TABLE story")
        sql.execute("DROP TABLE copies")


def _review_until_settled(issue: Issue, story: Story) -> None:
    """Review it, and make the runs that it still wants, such as the last control before a close."""
    while True:
        review_issue(issue.pk)
        jobs = Job.objects.filter(case__issue=issue)
        runs = [
            run_of(job, job.case, answer(job, story), f"synthetic-{job.environment}")
            for job in jobs.select_related("case__reproducer", "revision", "environment")
            if job.case
        ]
        if not runs:
            return
        Run.objects.bulk_create(runs)
        jobs.delete()
        Issue.objects.filter(pk=issue.pk).mark_for_review()


def _backdate_decisions() -> None:
    def date_of(field: str) -> Subquery:
        return Subquery(Revision.objects.filter(pk=OuterRef(field)).values("dated"))

    Event.objects.exclude(revision=None).update(created_at=date_of("revision"))
    Issue.objects.exclude(fixed_by=None).update(closed_at=date_of("fixed_by"))


def analyse() -> None:
    """As PostgreSQL would have done by itself over the year."""
    if connection.vendor == "postgresql":
        with connection.cursor() as sql:
            sql.execute("ANALYZE" if connection.in_atomic_block else "VACUUM ANALYZE")


def _date(revision: Revision) -> datetime:
    assert revision.dated is not None
    return revision.dated
