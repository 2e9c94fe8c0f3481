"""A sweep's steps. Each is safe to repeat, and to run in several processes at once."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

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
from tracker.sweeps.operators import subjects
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
        errands = _errands(sweep)
    except UserError as error:
        unstarted.update(started_at=timezone.now(), finished_at=timezone.now(), problem=clean(str(error)))
        return
    with transaction.atomic():
        if unstarted.update(started_at=timezone.now(), onnx_version=sweep.onnx_version):
            SweptTest.objects.bulk_create(_sent(sweep, errands), batch_size=500)
    news.set()


def _sent(sweep: Sweep, errands: dict[str, Errand]) -> list[SweptTest]:
    if Environment.objects.select_for_update(no_key=True).get(pk=sweep.environment_id).retired:
        return []
    send_errands(list(errands.values()))
    return [SweptTest(sweep=sweep, name=name, errand=errand) for name, errand in errands.items()]


def _errands(sweep: Sweep) -> dict[str, Errand]:
    """The slow part, for outside a transaction: the suite may have to be fetched."""
    suite = reproducers.conformance_suite(sweep.environment.project)
    sweep.onnx_version = str(suite.version)
    where = {"revision": sweep.revision, "environment": sweep.environment, "timeout": TEST_TIMEOUT}
    errands = {}
    for name in sorted(suite.names()):
        if re.search(sweep.match, name) and not is_random(name):
            try:
                draft = reproducers.from_conformance(suite, name)
            except UserError:
                continue  # of a kind that no case could hold either, such as a map
            errands[name] = Errand(reproducer=draft.store(), rtol=draft.rtol, atol=draft.atol, **where)
    if not errands:
        raise UserError(f"No conformance test of onnx {suite.version} matches {sweep.match!r}.")
    return errands


def _finish(sweep: Sweep) -> None:
    tests = list(sweep.tests.select_related("errand__reproducer"))
    runs = {test.name: glance(test.errand) for test in tests}
    models = {test.name: test.errand.reproducer.operators.split() for test in tests}
    subject = subjects(models)
    names, by_operator = defaultdict(list), defaultdict(list)
    for name, run in sorted(runs.items()):
        names[run.outcome].append(name)
        by_operator[subject[name]].append(run.outcome)
    sweep.total, sweep.outcomes = tally_of(run.outcome for run in runs.values()), names
    sweep.operators = {operator: tally_of(outcomes) for operator, outcomes in by_operator.items()}
    reasons = Counter(run.reason for run in runs.values() if run.outcome == Outcome.INCONCLUSIVE)
    sweep.problem, sweep.finished_at = clean(max(reasons, key=reasons.__getitem__, default="")), timezone.now()
    with transaction.atomic():
        _lock(sweep.environment.project)
        if not Sweep.objects.filter(pk=sweep.pk, finished_at=None).exists():
            return
        sweep.save()
        update_drafts(
            sweep, {name: Failing(run, subject[name], models[name]) for name, run in runs.items() if run.failed}
        )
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
