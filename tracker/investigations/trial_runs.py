"""A trial's runs: queuing the first ones, asking the policy about each case, and queuing what it wants next."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import timedelta
from math import ceil

from django.db.models import Count, Exists, F, OuterRef, Q, QuerySet
from django.utils import timezone

from tracker.base.text import to_json
from tracker.investigations.trial_order import likeliest_to_break_first
from tracker.jobs import fleet
from tracker.jobs.queue import adhoc_job, new_seed, send_adhoc_jobs
from tracker.models import AdhocRun, Build, Case, CaseStatus, Issue, Job, Project, Run, Trial, TriedCase
from tracker.models.runs import FIGURES
from tracker.policy.checks import Checks
from tracker.policy.evidence import SETUP_ERRORS, VERDICTS
from tracker.policy.trial import FEWEST_RUNS, MOST_RUNS, Finding, Known, More, Sample, Side, judge, shown, that_count
from tracker.policy.types import Status
from tracker.review.points import Point
from tracker.review.runs import error_of
from workers.protocol import FAILURES, Diagnosis, Figures, Outcome, Result

COPIED = ("reproducer", "rtol", "atol", "criteria", "timeout", "expect")  # what an ad hoc run copies from its case
AT_ONCE = 500  # cases that are judged in one transaction
BREAKS_IN_DEPTH = 10  # once so many are confirmed, the verdict stands and further ones get the fewest runs
FAILURES_TO_EXPECT = 3  # in so many runs that a flaky bug which is back shows 19 times in 20
Place = tuple[int, int]  # the ids of a case and an environment


def cases_of(project: Project, issue: Issue | None) -> QuerySet[Case]:
    """A check runs those that every new commit runs. A pull request's own cases are for its own head."""
    runnable = Case.objects.filter(approved=True, reproducer__needs_reference=False).select_related("reproducer")
    if issue:
        return runnable.filter(issue=issue)
    untested = Q(issue__state=Issue.State.CLOSED, issue__resolution__in=("obsolete", "duplicate"))
    return runnable.filter(issue__project=project, issue__is_pull_request=False).exclude(untested)


def queue_first_runs(trial: Trial, changed_paths: Sequence[str]) -> None:
    """One on the merge, and one on the head unless the branch's history has it."""
    environments = list(trial.project.environments.filter(retired=False))
    cases = likeliest_to_break_first(cases_of(trial.project, trial.issue), changed_paths)
    on_head, old_tests = _history_on_head(trial)
    tried = TriedCase.objects.bulk_create(
        (
            TriedCase(trial=trial, case=case, environment=where, old_tests_id=old_tests.get((case.pk, where.pk)))
            for case in cases
            for where in environments
        ),
        batch_size=500,
    )
    jobs, copies = [], []
    for each in tried:
        run = on_head.get((each.case_id, each.environment_id))
        each.seed = new_seed() if run is None or run.seed is None else run.seed
        jobs.append(_job(each, each.case, Side.MERGE))
        if run:
            copies.append(_copy(run, each))
        else:
            jobs.append(_job(each, each.case, Side.HEAD))
    TriedCase.objects.bulk_update(tried, ["seed"], batch_size=500)
    AdhocRun.objects.bulk_create(copies, batch_size=500)
    send_adhoc_jobs(jobs)


def _history_on_head(trial: Trial) -> tuple[dict[Place, Run], dict[Place, int | None]]:
    """Each case's last run there with the head's own tests, and the older tests that it is held to, if any."""
    runs = Run.objects.filter(revision=trial.base_id, epoch=F("case__epoch"), voided=False, outcome__in=Point.EVIDENCE)
    runs = runs.filter(Q(environment__changed_at=None) | Q(created_at__gt=F("environment__changed_at")))
    own, old_tests = {}, {}
    for run in (runs.filter(case__issue=trial.issue) if trial.issue else runs).defer(*Run.BULKY).order_by("pk"):
        if not run.crossed:
            own[run.case_id, run.environment_id] = run
        elif run.outcome == Outcome.PASS or run.signatures & VERDICTS:
            old_tests[run.case_id, run.environment_id] = run.tests_from_id
    return own, old_tests


def _copy(run: Run, tried: TriedCase) -> AdhocRun:
    result = Result(
        job=0,
        **{name: getattr(run, name) for name in ("outcome", "reason", "error_type", "exit_status", "tests_digest")},
        figures=Figures(**{name: getattr(run, name) for name in FIGURES}),
        diagnosis=Diagnosis(label=run.diagnosis, evidence=run.diagnosis_text) if run.diagnosis else None,
    )
    copy = _adhoc_run(tried, tried.case, Side.HEAD)
    copy.outcome, copy.result, copy.checks = run.outcome, to_json(result.model_dump()), run.checks
    copy.finished_at = run.created_at
    return copy


def _adhoc_run(tried: TriedCase, test: Case | AdhocRun, side: Side) -> AdhocRun:
    revision = tried.trial.merge_id if side in (Side.MERGE, Side.MERGE_OLD) else tried.trial.base_id
    where = {"revision_id": revision, "environment_id": tried.environment_id}
    return AdhocRun(tried=tried, side=side, **where, **{name: getattr(test, name) for name in COPIED})


def _job(tried: TriedCase, test: Case | AdhocRun, side: Side, number: int = 0) -> Job:
    """The runs with one number have one seed, whatever their side."""
    trial = tried.trial
    job = adhoc_job(_adhoc_run(tried, test, side), trial.started_at or timezone.now())
    old_tests = tried.old_tests_id or trial.base_id
    job.tests_from_id = {Side.HEAD_OLD: old_tests, Side.MERGE_OLD: old_tests, Side.HEAD_NEW: trial.merge_id}.get(side)
    job.built_after = trial.started_at if side is Side.CONTROL else None
    job.seed = (tried.seed + number) % 2**31
    return job


def due(trial: Trial) -> QuerySet[TriedCase]:
    """The cases whose runs are all in, and which have yet to be judged on them."""
    return trial.tried.filter(~Exists(Job.objects.filter(adhoc_run__tried=OuterRef("pk"))), change="")


def judge_due(trial: Trial) -> None:
    """The caller holds the trial's lock."""
    if unbuilt := set(without_a_build(trial).values_list("environment", flat=True)):
        drop(trial.tried.filter(environment__in=unbuilt, change=""))
    drop(trial.tried.filter(environment__retired=True, change=""), "Its environment was retired.")
    cases = list(due(trial).select_related("case").order_by("pk")[:AT_ONCE])
    made = defaultdict[int | None, list[AdhocRun]](list)
    for run in AdhocRun.objects.filter(tried__in=cases).select_related("reproducer").order_by("pk"):
        made[run.tried_id].append(run)
    statuses = CaseStatus.objects.filter(case__in={each.case_id for each in cases}, flaky=True)
    flaky = {(each.case_id, each.environment_id): each.status for each in statuses}
    is_decided = trial.tried.filter(change="broke").count() >= BREAKS_IN_DEPTH
    runners = runners_of(trial.project)
    jobs, found = [], []
    for tried in cases:
        runs = made[tried.pk]
        seconds = max((run.result or {}).get("seconds", 0) for run in runs)
        affordable = 0 if is_decided else trial.project.extra_run_minutes * 60 / 2 / max(seconds, 0.001)
        status = flaky.get((tried.case_id, tried.environment_id))
        known = Known(
            is_flaky=status not in (None, Status.FIXED),
            runs_to_show=_runs_to_show(tried) if status == Status.FIXED else 1,
            has_old_tests=tried.old_tests_id is not None,
            most_runs=max(FEWEST_RUNS, min(int(affordable), MOST_RUNS)),
            runners=runners[tried.environment_id],
        )
        samples = _samples(runs, tried.case)
        answer = judge(samples, known)
        if isinstance(answer, More):
            jobs += _repeats(tried, runs, answer, seconds)
        else:
            found.append((tried, answer, that_count(samples, known)))
    send_adhoc_jobs(jobs)
    _settle(found)


def runners_of(project: Project) -> defaultdict[int, list[str]]:
    """The names of those that are live and in service, by environment."""
    runners = defaultdict(list)
    for queue in fleet.queues(project):
        able = (offer.runner for offer in queue.offers if not offer.out_of_service)
        runners[queue.environment.pk] = [runner.name for runner in able if runner.slots]
    return runners


def _runs_to_show(tried: TriedCase) -> int:
    """By how often the case failed on the revisions that had its bug."""
    runs = tried.case.runs.filter(environment=tried.environment_id, voided=False, outcome__in=Point.EVIDENCE)
    failed = Q(outcome__in=FAILURES)
    on_bad = runs.filter(revision__in=runs.filter(failed).values("revision"))
    seen = on_bad.aggregate(runs=Count("pk"), failures=Count("pk", filter=failed))
    return ceil(FAILURES_TO_EXPECT * int(seen["runs"]) / max(int(seen["failures"]), 1))


def _samples(runs: Sequence[AdhocRun], case: Case) -> dict[Side, list[Sample]]:
    bug = VERDICTS.union(case.reported_bug, case.accepted_failures) - SETUP_ERRORS
    samples = defaultdict(list)
    for each in runs:
        run = each.as_run()
        reached = not run.failed or run.may_be_the_bug
        sample = Sample(
            number=each.pk,
            outcome=run.outcome,
            runner=each.runner_name,
            gpu=(each.result or {}).get("gpu", ""),
            error=error_of(run),
            checks=Checks(**run.checks or {}),
            tests=run.tests_digest,
            reached_the_code=reached,
            disagreed=reached and not bug.isdisjoint(run.signatures),
        )
        samples[Side(each.side)].append(sample)
    return dict(samples)


def _repeats(tried: TriedCase, made: Sequence[AdhocRun], more: More, seconds: float) -> list[Job]:
    """They repeat the test of the first run, whatever has become of the case, and go before other cases' first runs."""
    so_far = sum(run.side == more.side for run in made)
    jobs = [_job(tried, made[0], more.side, so_far + number) for number in range(more.runs)]
    for job in jobs:
        job.fresh = bool(more.runner or so_far)
        job.only_on, job.likely_seconds = more.runner, seconds or job.likely_seconds
        job.rank -= timedelta(seconds=bool(more.runner))
    return jobs


def _settle(found: Sequence[tuple[TriedCase, Finding, Mapping[Side, Sequence[Sample]]]]) -> None:
    """Stores each change, and keeps only the two runs that show it."""
    kept: dict[Side, list[int]] = {Side.HEAD: [], Side.MERGE: []}
    alike = defaultdict(list)
    for tried, finding, samples in found:
        alike[finding.change, finding.caveat, finding.test_changed].append(tried.pk)
        kept[Side.HEAD].append(shown(samples[finding.before]).number)
        kept[Side.MERGE].append(shown(samples[finding.after]).number)
    for (change, caveat, test_changed), ids in alike.items():
        TriedCase.objects.filter(pk__in=ids).update(change=change, caveat=caveat, test_changed=test_changed)
    runs = AdhocRun.objects.filter(tried__in=[tried for tried, *_ in found])
    runs.exclude(pk__in=kept[Side.HEAD] + kept[Side.MERGE]).only("pk").delete()
    for side, ids in kept.items():
        runs.filter(pk__in=ids).exclude(side=side).update(side=side)


def give_up(trial: Trial) -> None:
    """On the cases whose environment has no runner."""
    for queue in fleet.queues(trial.project):
        if queue.trouble:
            caveat = f"Nothing runs on {queue.environment}: {queue.trouble.rstrip('.')}."
            drop(trial.tried.filter(environment=queue.environment, change=""), caveat)


def without_a_build(trial: Trial) -> QuerySet[AdhocRun]:
    """The runs that found the merge not to build."""
    failed = Build.objects.filter(revision=trial.merge_id, succeeded=False).values("environment")
    runs = AdhocRun.objects.filter(tried__trial=trial, side=Side.MERGE, outcome=Outcome.INCONCLUSIVE)
    return runs.filter(environment__in=failed).order_by("pk")


def drop(cases: QuerySet[TriedCase], caveat: str = "") -> None:
    """Leaves them not compared."""
    AdhocRun.objects.filter(tried__in=cases, outcome="").only("pk").delete()
    cases.update(change="not compared", caveat=caveat)
