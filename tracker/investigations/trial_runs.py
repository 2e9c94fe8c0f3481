"""A trial's runs: queuing the first ones, asking the policy about each case, and queuing what it wants next."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import timedelta

from django.db.models import Exists, F, OuterRef, Q, QuerySet
from django.utils import timezone

from tracker.base.text import to_json
from tracker.investigations import trial_history
from tracker.investigations.trial_order import likeliest_to_break_first
from tracker.jobs import fleet
from tracker.jobs.queue import adhoc_job, new_seed, send_adhoc_jobs
from tracker.models import AdhocRun, Build, Case, CaseStatus, Issue, Job, Project, Run, Trial, TriedCase
from tracker.models.runs import FIGURES
from tracker.policy.checks import Checks
from tracker.policy.evidence import SETUP_ERRORS
from tracker.policy.sides import (
    FEWEST_RUNS,
    MOST_RUNS,
    ON_THE_MERGE,
    WITH_HELD_TESTS,
    Finding,
    Known,
    More,
    Sample,
    Side,
    shown,
)
from tracker.policy.tolerance import Tolerance, would_pass
from tracker.policy.trial import fits_the_code, judge, that_count
from tracker.review.runs import error_of
from workers.protocol import Diagnosis, Figures, Outcome, Result

COPIED = ("reproducer", "rtol", "atol", "criteria", "timeout", "expect", "epoch")  # from a case to its ad hoc runs
AT_ONCE = 500  # cases that are judged in one transaction
MOST_HELD_VERSIONS = 4  # of the tests, where each costs two builds; every closed issue may have its own
NO_RUNNER = "Nothing runs on"  # how the caveat starts
BREAKS_IN_DEPTH = 10  # once so many are confirmed, the verdict stands and further ones get the fewest runs


def cases_of(project: Project, issue: Issue | None) -> QuerySet[Case]:
    """A check runs those that every new commit runs."""
    runnable = Case.objects.filter(approved=True, reproducer__needs_reference=False).select_related("reproducer")
    if issue:
        return runnable.filter(issue=issue)
    return runnable.filter(issue__in=project.issues.all().tested_on_the_branch())


def queue_first_runs(trial: Trial, changed_paths: Sequence[str]) -> None:
    """One on the merge, and one on the head unless the branch's history has it."""
    environments = list(trial.project.environments.filter(retired=False))
    cases = likeliest_to_break_first(cases_of(trial.project, trial.issue), changed_paths)
    on_head, held = trial_history.runs_on_head(trial), trial_history.held_tests(trial)
    if trial.project.compiles:
        versions = dict.fromkeys(held.get((case.pk, where.pk)) for case in cases for where in environments)
        affordable = list(filter(None, versions))[:MOST_HELD_VERSIONS]
        held = {place: revision for place, revision in held.items() if revision in affordable}
    tried = TriedCase.objects.bulk_create(
        (
            TriedCase(trial=trial, case=case, environment=where, old_tests_id=held.get((case.pk, where.pk)))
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
    revision = tried.trial.merge_id if side in ON_THE_MERGE else tried.trial.base_id
    where = {"revision_id": revision, "environment_id": tried.environment_id}
    return AdhocRun(tried=tried, side=side, **where, **{name: getattr(test, name) for name in COPIED})


def _job(tried: TriedCase, test: Case | AdhocRun, side: Side, number: int = 0) -> Job:
    """The runs with one number have one seed, whatever their side."""
    trial = tried.trial
    job = adhoc_job(_adhoc_run(tried, test, side), trial.started_at or timezone.now())
    others = {Side.MERGE_OLD: trial.base_id, Side.HEAD_NEW: trial.merge_id}
    job.tests_from_id = tried.old_tests_id if side in WITH_HELD_TESTS else others.get(side)
    job.seed = (tried.seed + number) % 2**31
    return job


def due(trial: Trial) -> QuerySet[TriedCase]:
    """The cases whose runs are all in, and which have yet to be judged on them."""
    return trial.tried.filter(~Exists(Job.objects.filter(adhoc_run__tried=OuterRef("pk"))), change="")


def judge_due(trial: Trial) -> None:
    """The caller holds the trial's lock."""
    _start_edited_cases_again(trial)
    if unbuilt := set(without_a_build(trial).values_list("environment", flat=True)):
        drop(trial.tried.filter(environment__in=unbuilt, change=""))
    drop(trial.tried.filter(environment__retired=True, change=""), "Its environment was retired.")
    cases = list(due(trial).select_related("case").order_by("pk")[:AT_ONCE])
    made = defaultdict[int | None, list[AdhocRun]](list)
    for run in AdhocRun.objects.filter(tried__in=cases).select_related("reproducer").order_by("pk"):
        made[run.tried_id].append(run)
    flakes = trial_history.flakes({each.case_id for each in cases})
    is_decided = trial.tried.filter(change="broke").count() >= BREAKS_IN_DEPTH
    runners = fleet.runners_of(trial.project)
    jobs, found = [], []
    for tried in cases:
        runs = made[tried.pk]
        seconds = max((run.result or {}).get("seconds", 0) for run in runs)
        affordable = 0 if is_decided else trial.project.extra_run_minutes * 60 / 2 / max(seconds, 0.001)
        is_fixed_flake = flakes.get((tried.case_id, tried.environment_id))
        known = Known(
            is_flaky=is_fixed_flake is False,
            runs_to_show=trial_history.runs_to_show(tried) if is_fixed_flake else 1,
            has_held_tests=tried.old_tests_id is not None,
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


def _start_edited_cases_again(trial: Trial) -> None:
    """Runs from before a person changed the case's test or its environment would give the old one's verdict."""
    is_stale = Q(epoch__lt=F("tried__case__epoch")) | Q(finished_at__lt=F("environment__changed_at"))
    if stale := set(AdhocRun.objects.filter(is_stale, tried__trial=trial).values_list("tried", flat=True)):
        edited = trial.tried.filter(pk__in=stale)
        AdhocRun.objects.filter(tried__in=stale).only("pk").delete()
        edited.exclude(case__in=cases_of(trial.project, trial.issue)).delete()
        edited.update(change="", caveat="", test_changed=False)
        again = edited.select_related("case__reproducer")
        send_adhoc_jobs([_job(each, each.case, side) for each in again for side in (Side.MERGE, Side.HEAD)])


def _samples(runs: Sequence[AdhocRun], case: Case) -> dict[Side, list[Sample]]:
    made = {each: each.as_run() for each in runs}
    named = case.reported_bug.union(case.accepted_failures)
    has_error = any(run.outcome == Outcome.ERROR for run in made.values())
    bug = named | trial_history.past_failures(case) if has_error else named
    samples = defaultdict(list)
    for each, run in made.items():
        reached = not run.failed or run.may_be_the_bug or not named.isdisjoint(run.signatures & SETUP_ERRORS)
        sample = Sample(
            number=each.pk,
            outcome=run.outcome,
            runner=each.runner_name,
            gpu=(each.result or {}).get("gpu", ""),
            error=error_of(run),
            checks=Checks(**run.checks or {}),
            tests=run.tests_digest,
            reached_the_code=reached,
            disagreed=reached and fits_the_code(run.signatures, bug),
            is_slow=(each.result or {}).get("seconds", 0) > each.timeout / 2,
            needs_slack=_needs_slack(each, case),
        )
        samples[Side(each.side)].append(sample)
    return dict(samples)


def _needs_slack(run: AdhocRun, case: Case) -> bool:
    if case.first_tolerance is None or run.outcome != Outcome.PASS:
        return False
    result = Result.model_validate(run.result)
    all_floats = bool(result.outputs) and all("float" in output.dtype for output in result.outputs)
    figures = result.figures if result.figures and len(result.outputs) == 1 else Figures()
    return not would_pass(Tolerance(*case.first_tolerance), Tolerance.of(run), figures, all_floats)


def _repeats(tried: TriedCase, made: Sequence[AdhocRun], more: More, seconds: float) -> list[Job]:
    """They repeat the test of the first run, and go before other cases' first runs.

    What confirms a change takes no build from before the trial, since a library of the machine's may have changed.
    """
    so_far = sum(run.side == more.side for run in made)
    jobs = [_job(tried, made[0], more.side, so_far + number) for number in range(more.runs)]
    for job in jobs:
        job.fresh = bool(more.runner or so_far)
        job.only_on, job.likely_seconds = more.runner, seconds or job.likely_seconds
        if more.runner:
            job.built_after = tried.trial.started_at
            job.rank -= timedelta(seconds=1)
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
            caveat = f"{NO_RUNNER} {queue.environment}: {queue.trouble.rstrip('.')}."
            drop(trial.tried.filter(environment=queue.environment, change=""), caveat)


def unwatched(trial: Trial) -> QuerySet[TriedCase]:
    """The fixed cases whose bug has shown only on environments that had no runner, so that it could be back unseen."""
    shown_there = CaseStatus.objects.filter(case=OuterRef("case"), environment=OuterRef("environment"), reproduced=True)
    lines = trial.tried.filter(Exists(shown_there), case__issue__resolution=Issue.Resolution.FIXED, case__waived=False)
    compared = lines.exclude(change="not compared").values("case")
    return lines.filter(caveat__startswith=NO_RUNNER).exclude(case__in=compared).order_by("pk")


def without_a_build(trial: Trial) -> QuerySet[AdhocRun]:
    """The runs that found the merge not to build."""
    failed = Build.objects.filter(revision=trial.merge_id, succeeded=False).values("environment")
    runs = AdhocRun.objects.filter(tried__trial=trial, side=Side.MERGE, outcome=Outcome.INCONCLUSIVE)
    return runs.filter(environment__in=failed).order_by("pk")


def drop(cases: QuerySet[TriedCase], caveat: str = "") -> None:
    """Leaves them not compared."""
    AdhocRun.objects.filter(tried__in=cases, outcome="").only("pk").delete()
    cases.update(change="not compared", caveat=caveat)
