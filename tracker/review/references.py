"""Ordering the expected outputs of a model that came without any, and saying what stands in their way.

A runner makes them, since the server evaluates no model. It does so once: from then on they are part of the test.
"""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

from django.db.models import F
from django.utils import timezone

from tracker.jobs.queue import send_adhoc_runs
from tracker.models import AdhocRun, Case, Environment, Event, Issue, Project, Reproducer, Revision
from tracker.policy.assessment import MOST_STEPS_BACK
from tracker.policy.tolerance import Tolerance
from workers.protocol import Against, Outcome

RETRY_AFTER = timedelta(minutes=1)  # where the machine or the build was at fault
MOST_REVISIONS = 3  # that may refuse the model, newest first, before the fault is taken for the model's


def advance_references(issue: Issue, cases: Iterable[Case]) -> None:
    """Give each model without expected outputs the completed one if a runner has made it, or else order it."""
    for case in cases:
        if not (case.awaits_reference and (bare := case.reproducer)):
            continue
        if whole := bare.completed:  # nothing has run on the case, so no new epoch is needed
            case.reproducer = whole
            case.rtol, case.atol, _ = _filled_in(Tolerance.of(case), whole)
            if case.first_tolerance:  # or no pass could ever be held to it
                case.first_tolerance = list(_filled_in(Tolerance(*case.first_tolerance), whole))
            case.save()
            issue.events.create(kind=Event.Kind.CHANGED, text=f"Got the expected outputs of {case}, {whole.origin}")
        else:
            Attempts.of(issue.project, case).order_next()


def _filled_in(given: Tolerance, whole: Reproducer) -> Tolerance:
    rtol, atol, criteria = given
    return Tolerance(whole.rtol if rtol is None else rtol, whole.atol if atol is None else atol, criteria)


def obstacle_to_reference(project: Project, case: Case) -> tuple[str, str]:
    """Why the case has no expected outputs yet, as a blocker's text and action."""
    attempts = Attempts.of(project, case)
    if attempts.is_under_way or not attempts.made:
        return f"{case} waits for a runner to make its expected outputs.", "Keep a runner serving the project."
    if not attempts.refusals:
        return f"The expected outputs of {case} could not be made: {attempts.cause}.", "Mend that. It is tried again."
    text = f"{case} has no expected outputs, and none can be made: {attempts.cause}."
    return text, "Attach it with another reference, or with its expected outputs."


class Attempts:
    """What has been tried to make a model's reference, since a time and with all settings as they now are.

    The tolerance matters since a reference must meet it from one of its own runs to the next.
    """

    def __init__(
        self, project: Project, bare: Reproducer, tolerance: Tolerance, timeout: float, since: datetime | None
    ) -> None:
        self._project, self._bare, self._tolerance, self._timeout = project, bare, tolerance, timeout
        self._against = Against.model_validate(bare.against or {})
        ours = bare.adhoc_runs.filter(environment__project=project, environment__retired=False)
        self.is_under_way = ours.filter(job__isnull=False).exists()
        failed = ours.filter(finished_at__gt=since) if since else ours.exclude(finished_at=None)
        failed = failed.exclude(outcome=Outcome.PASS).exclude(finished_at__lt=F("environment__changed_at"))
        failed = failed.filter(timeout=timeout).select_related("environment", "revision").order_by("pk")
        self.made = [each for each in failed if Tolerance.of(each) == tolerance]
        self.refusals = [each for each in self.made if each.outcome != Outcome.INCONCLUSIVE]

    @classmethod
    def of(cls, project: Project, case: Case) -> "Attempts":
        assert case.reproducer is not None
        return cls(project, case.reproducer, Tolerance.of(case), case.timeout, case.rechecked_at)

    @property
    def cause(self) -> str:
        """Why they failed, as a clause. An older revision may have other faults, so the first refusal tells most."""
        telling = self.refusals[0] if self.refusals else self.made[-1]
        reason = (telling.result or {})["reason"].rstrip(".")
        if self._against.kind == "reference":
            return str(reason)
        places = dict.fromkeys(f"{each.revision} ({each.environment})" for each in self.made[-MOST_STEPS_BACK:])
        return f"{reason}. It was tried on {', '.join(places)}"

    def order_next(self, *, again: bool = True) -> None:
        """Unless nothing is left to try for now. With `again`, a place that gave no answer is tried again in time."""
        if not self.is_under_way and (place := next(self._places(again), None)):
            environment, revision = place
            test = {"reproducer": self._bare, "timeout": self._timeout, **self._tolerance._asdict()}
            send_adhoc_runs([AdhocRun(revision=revision, environment=environment, **test)], awaited=True)

    def _places(self, again: bool) -> Iterator[tuple[Environment, Revision]]:
        if self.refusals and self._against.kind == "reference":  # onnx's evaluator is the same everywhere
            return
        for environment in self._environments():
            last = {each.revision_id: each for each in self.made if each.environment_id == environment.pk}
            # Where the machine was at fault, an older revision would fare no better.
            unrefused = (each for each in self._revisions(environment) if last.get(each.pk) not in self.refusals)
            revision = next(unrefused, None)
            if revision and (revision.pk not in last or (again and _is_due_again(last[revision.pk]))):
                yield environment, revision

    def _environments(self) -> list[Environment]:
        """Those with a runner, if any has one. Plain ones first: a named revision keeps any options."""
        active = sorted(self._project.environments.filter(retired=False), key=lambda each: bool(each.options))
        offers = {each: each.offers.filter(out_of_service="").select_related("runner") for each in active}
        return [each for each in active if any(offer.runner.is_live for offer in offers[each])] or active

    def _revisions(self, environment: Environment) -> list[Revision]:
        """The one that was named, or else the newest that are not known to fail to build."""
        revisions, against = self._project.revisions.defer(*Revision.BULKY), self._against
        if against.kind == "revision":
            return list(revisions.filter(name=against.name))
        newest = list(revisions.exclude(position=None).order_by("-position")[:MOST_STEPS_BACK])
        if against.kind == "reference":  # nothing is built for it
            return newest[:1]
        broken = set(environment.builds.filter(revision__in=newest, succeeded=False).values_list("revision", flat=True))
        usable = [each for each in newest if each.pk not in broken] or newest[:1]
        is_another_runtime = against.kind == "backend" and against.name != environment.backend
        return usable[: 1 if is_another_runtime else MOST_REVISIONS]


def _is_due_again(attempt: AdhocRun) -> bool:
    return attempt.finished_at is not None and timezone.now() - attempt.finished_at > RETRY_AFTER
