"""A sweep's steps. Each is safe to repeat, and to run in several processes at once."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache

from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from tracker.actions import reproducers
from tracker.conformance import is_random
from tracker.errors import UserError
from tracker.models import Environment, Errand, Job, Project, Revision, Sweep, SweptTest
from tracker.scheduling.glances import glance
from tracker.scheduling.queue import send_errands
from tracker.scheduling.signals import news
from tracker.sweeps.drafting import update_drafts
from tracker.sweeps.grouping import Failing
from tracker.sweeps.operators import subject_of
from tracker.sweeps.tally import tally_of
from tracker.text import clean
from workers.protocol import Outcome

TEST_TIMEOUT = 120.0
SWEEPS_KEPT_IN_FULL = 3  # of each environment; the rest keep their counts alone


def request_sweeps(
    project: Project,
    actor: str,
    revision: Revision | None = None,
    environments: Sequence[Environment] = (),
    match: str = "",
) -> list[Sweep]:
    """By default of the head, on every environment. One that is under way already is not made again."""
    try:
        re.compile(match)
    except (re.error, OverflowError, RecursionError) as error:
        raise UserError(f"The pattern for tests is not a regular expression: {error}.") from error
    active = [each for each in environments or project.environments.all() if not each.retired]
    revision = revision or project.head
    if not active or revision is None:
        raise UserError("A sweep needs a revision, and an environment that is not retired.")
    same = {"revision": revision, "match": clean(match), "finished_at": None}
    with transaction.atomic():
        _lock(project)
        return [each.sweeps.get_or_create(**same, defaults={"actor": clean(actor, 200)})[0] for each in active]


def advance_sweeps(project: Project | None = None) -> None:
    """Sweep each new head that is due, then move every sweep on."""
    environments = project.environments.all() if project else Environment.objects.all()
    unfinished = Sweep.objects.filter(environment__in=environments, finished_at=None)
    # A revision that comes and goes while an environment is being swept is skipped.
    idle = environments.filter(project__sweep_each_revision=True, retired=False).exclude(sweeps__in=unfinished)
    for environment in idle.select_related("project"):
        head = environment.project.head
        if head and not environment.sweeps.filter(revision=head, match="").exists():
            request_sweeps(environment.project, "", head, [environment])
    advance(unfinished)


def advance(sweeps: QuerySet[Sweep]) -> None:
    unfinished = sweeps.filter(finished_at=None).select_related("environment__project", "revision")
    for sweep in unfinished.filter(started_at=None):
        _start(sweep)
    queued = Job.objects.filter(errand__swept__sweep=OuterRef("pk"))
    for sweep in unfinished.filter(~Exists(queued)).exclude(started_at=None):
        _finish(sweep)


def _start(sweep: Sweep) -> None:
    unstarted = Sweep.objects.filter(pk=sweep.pk, started_at=None)
    try:
        tests = _tests(sweep)
    except UserError as error:
        unstarted.update(started_at=timezone.now(), finished_at=timezone.now(), problem=clean(str(error)))
        return
    with transaction.atomic():
        if unstarted.update(started_at=timezone.now(), onnx_version=sweep.onnx_version):
            _send(sweep, tests)
    news.set()


def _send(sweep: Sweep, tests: list[SweptTest]) -> None:
    if not Environment.objects.select_for_update(no_key=True).get(pk=sweep.environment_id).retired:
        send_errands([test.errand for test in tests])
        SweptTest.objects.bulk_create(tests, batch_size=500)


def _tests(sweep: Sweep) -> list[SweptTest]:
    """The slow part, for outside a transaction: the suite may have to be fetched."""
    suite = reproducers.conformance_suite(sweep.environment.project)
    sweep.onnx_version, names = str(suite.version), suite.names()

    @cache
    def model_of(name: str) -> reproducers.Draft | None:
        try:
            return reproducers.from_conformance(suite, name) if name in names else None
        except UserError:
            return None  # of a kind that no case could hold either, such as a map

    where = {"revision": sweep.revision, "environment": sweep.environment, "timeout": TEST_TIMEOUT}
    tests = []
    for name in sorted(names):
        if re.search(sweep.match, name) and not is_random(name) and (model := model_of(name)):
            errand = Errand(reproducer=model.store(by_maintainer=True), rtol=model.rtol, atol=model.atol, **where)
            operator = subject_of(name, lambda test: getattr(model_of(test), "operators", ()))
            tests.append(SweptTest(sweep=sweep, errand=errand, name=name, operator=operator))
    if not tests:
        raise UserError(f"No conformance test of onnx {suite.version} matches {sweep.match!r}.")
    return tests


def _finish(sweep: Sweep) -> None:
    tests = sweep.tests.select_related("errand__reproducer").order_by("name")
    runs, failing = [], {}
    names, by_operator = defaultdict(list), defaultdict(list)
    for test in tests.iterator():
        runs.append(run := glance(test.errand))
        names[run.outcome].append(test.name)
        by_operator[test.operator].append(run.outcome)
        if run.failed:
            failing[test.name] = Failing(run, test.operator, test.errand.reproducer.operators.split())
    sweep.total, sweep.outcomes = tally_of(run.outcome for run in runs), names
    sweep.operators = {operator: tally_of(outcomes) for operator, outcomes in by_operator.items()}
    reasons = Counter(run.reason for run in runs if run.outcome == Outcome.INCONCLUSIVE)
    sweep.problem, sweep.finished_at = clean(max(reasons, key=reasons.__getitem__, default="")), timezone.now()
    with transaction.atomic():
        _lock(sweep.environment.project)
        if not Sweep.objects.filter(pk=sweep.pk, finished_at=None).exists():
            return
        sweep.save()
        update_drafts(sweep, failing)
        Errand.objects.filter(swept__sweep=sweep).only("pk").delete()
        _forget_names(sweep)


def _forget_names(sweep: Sweep) -> None:
    """The whole sweep of the newest revision keeps them too, as it overrules later sweeps of older revisions."""
    full = sweep.environment.sweeps.filter(outcomes__isnull=False)
    newest = full.filter(match="").exclude(revision__position=None).order_by("-revision__position", "-pk")[:1]
    kept = [
        each.pk for some in (full.order_by("-finished_at")[:SWEEPS_KEPT_IN_FULL], newest) for each in some.only("pk")
    ]
    full.exclude(pk__in=kept).update(outcomes=None)


def _lock(project: Project) -> None:
    Project.objects.select_for_update(no_key=True).get(pk=project.pk)
