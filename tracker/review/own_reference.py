"""Whether a case's passes may only show that its reference agrees with itself.

A runtime that makes the expected outputs puts its own faults in them. If a new revision spoils both the model and its
reference, every older one fails and the new one passes, which looks just like a fix.
"""

from functools import cached_property

from django.db.models import F, Q

from tracker.jobs.queue import send_adhoc_runs
from tracker.models import AdhocRun, Case, Environment, Revision
from tracker.policy.evidence import NUMERICAL, Evidence
from tracker.policy.own_reference import is_own_reference
from tracker.policy.tolerance import Tolerance
from tracker.policy.types import PASSING, Assessment, Status
from tracker.review.branch import Branch
from workers.protocol import Outcome


class OwnReference:
    """For one case on one environment."""

    def __init__(
        self, case: Case, environment: Environment, branch: Branch, evidence: Evidence, assessment: Assessment
    ) -> None:
        self._case, self._environment, self._branch = case, environment, branch
        self._evidence, self._assessment = evidence, assessment
        self._against = case.against if assessment.status in PASSING else None

    @property
    def casts_doubt(self) -> bool:
        doubtful = (*NUMERICAL, Outcome.INCONCLUSIVE)
        return self.is_the_subject or self.is_named_too_late or bool(self.check and self.check.outcome in doubtful)

    @property
    def is_the_subject(self) -> bool:
        against, environment = self._against, self._environment
        return bool(against and is_own_reference(against, environment.backend, environment.device, environment.options))

    @cached_property
    def named(self) -> Revision | None:
        """The revision whose outputs the case expects, if a person named one."""
        if self._against and self._against.kind == "revision":
            return self._branch.project.revisions.filter(name=self._against.name).first()
        return None

    @property
    def is_named_too_late(self) -> bool:
        """Whatever differs from a later revision comes to pass on the way there, be that revision right or wrong."""
        if (named := self.named) is None:
            return False
        if not self._evidence.bad:
            return named.position == self._assessment.head
        return named.position is None or self._evidence.bad[-1] < named.position

    @property
    def awaits_check(self) -> bool:
        return self._revision_to_check is not None and not (self.check and self.check.outcome)

    @cached_property
    def check(self) -> AdhocRun | None:
        """The reference, run again where the case last failed. If it fails there too, it moved with the model."""
        if self._revision_to_check is None:
            return None
        case = self._case
        checks = self._revision_to_check.adhoc_runs.filter(checks_reference=True, reproducer=case.reproducer_id)
        stale = Q(environment__changed_at__isnull=False, finished_at__lt=F("environment__changed_at"))
        stale |= Q(finished_at__lt=case.rechecked_at) if case.rechecked_at else Q()
        current = checks.filter(environment=self._where).exclude(stale).exclude(outcome="", job=None)
        return next((each for each in current.order_by("-pk") if Tolerance.of(each) == Tolerance.of(case)), None)

    def order_check(self) -> None:
        if (revision := self._revision_to_check) and self.check is None:
            test = {"reproducer": self._case.reproducer, "timeout": self._case.timeout}
            test |= Tolerance.of(self._case)._asdict()
            check = AdhocRun(revision=revision, environment=self._where, checks_reference=True, **test)
            send_adhoc_runs([check], awaited=True)

    @cached_property
    def _revision_to_check(self) -> Revision | None:
        """None if the expected outputs cannot owe anything to the fix."""
        against, evidence = self._against, self._evidence
        if not (against and self._branch.issue.is_open and self._assessment.status is Status.FIXED and evidence.bad):
            return None
        is_ours = against.project == self._branch.project.pk
        is_same_backend = (against.kind, against.name) == ("backend", self._environment.backend)
        if against.kind == "revision" or self.is_the_subject or not (is_ours or is_same_backend):
            return None
        last_bad, made_at = evidence.bad[-1], self._making.revision.position if self._making else None
        came_before = any(tally.passes for at, tally in evidence.tallies.items() if at <= last_bad)
        return None if came_before or (made_at is not None and made_at <= last_bad) else self._branch.at(last_bad)

    @property
    def _where(self) -> Environment:
        """Another device may have faults that the reference never had."""
        made_on = self._making.environment if self._making else self._environment
        return self._environment if made_on.retired else made_on

    @cached_property
    def _making(self) -> AdhocRun | None:
        """The run that made the expected outputs, if this project made them."""
        made = AdhocRun.objects.filter(reproducer__completed=self._case.reproducer_id, outcome=Outcome.PASS)
        ours = made.filter(environment__project=self._branch.project).select_related("environment", "revision")
        return ours.order_by("pk").last()
