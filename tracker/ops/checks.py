"""Checks as the pages, the API and the command line share them: who may start one, and what each reader is told."""

from collections.abc import Iterable

from tracker.investigations import trials
from tracker.investigations.check_answers import Check, CheckedCase, CheckedRun, CheckInDetail, FixedIssue
from tracker.investigations.trial_lines import Line, fixed_issues, in_order, lines_from
from tracker.jobs import fleet
from tracker.jobs.building import awaited_by
from tracker.jobs.merges import is_on_a_branch
from tracker.models import Person, Project, Run, Trial, TriedCase
from tracker.models.runs import FIGURES
from tracker.security.access import Ability, may
from tracker.security.redaction import Redactor

FIRST_BREAKS = 20

TRIALS = Trial.objects.select_related("project", "issue", "revision", "base", "merge")


def ask_for_check(project: Project, ref: str, person: Person) -> Trial:
    """Only a commit that someone with the right to push has put on a branch may start unread.

    That holds for a maintainer too, or a workflow with their token would approve every stranger's pull request.
    """
    trial = trials.ask_for_ref(project, ref, person.username)
    is_maintainer = may(person, Ability.APPROVE)
    if trial.state == "waiting" and (is_maintainer or project.check_pull_requests) and is_on_a_branch(trial.revision):
        trials.approve(trial, trial.revision.name, person.username if is_maintainer else trials.BY_SETTING)
    return trial


def lines_in(page: Iterable[TriedCase]) -> list[Line]:
    return lines_from(TriedCase.objects.filter(pk__in=[each.pk for each in page]))


class Telling:
    """What one reader is told of a project's checks."""

    def __init__(self, project: Project, reader: Redactor) -> None:
        self._project, self._reader = project, reader
        self._sees_logs = reader.sees_logs_of(project.name)

    def check(self, trial: Trial) -> Check:
        return Check(
            id=trial.pk,
            project=self._project.name,
            issue=trial.issue.number if trial.issue else None,
            ref=self._reader.text(trial.ref),
            commit=trial.revision.name,
            branch=self._project.branch,
            base=trial.base.name if trial.base else None,
            merge=trial.merge.name if trial.merge else None,
            state=trial.state,
            verdict=trial.verdict or None,
            summary=trial.summary,
            problem=self._logged(trial.problem) or None,
            asked_by=trial.asked_by,
            approved_by=trial.approved_by or None,
            created_at=trial.created_at,
            finished_at=trial.finished_at,
            url=f"/trials/{trial.pk}/",
        )

    def in_detail(self, trial: Trial) -> CheckInDetail:
        has_result = trial.verdict in (Trial.Verdict.PASSED, Trial.Verdict.BROKE)
        with_a_fix = trial.tried.filter(case__issue__in=trial.tried.filter(change="fixed").values("case__issue"))
        fixed = fixed_issues(lines_from(with_a_fix)) if has_result else []
        first_breaks = in_order(trial.tried.filter(change="broke"))[:FIRST_BREAKS]
        return CheckInDetail(
            **dict(self.check(trial)),
            cases_total=trial.tried.count(),
            cases_settled=trial.tried.exclude(change="").count(),
            broken=[self.case(line) for line in lines_in(first_breaks)],
            waits_for=self._builds(trial) + self.troubles(trial) if trial.state == "running" else [],
            would_fix=[FixedIssue(number=issue.number, title=self._reader.text(issue.title)) for issue in fixed],
        )

    def case(self, line: Line) -> CheckedCase:
        return CheckedCase(
            issue=line.case.issue.number,
            case=line.case.pk,
            name=self._reader.text(line.case.name),
            environment=line.environment.name,
            change=line.change,
            caveat=self._logged(line.caveat) or None,
            test_changed=line.test_changed,
            settled=line.is_settled,
            before=self._run(line.before) if line.before else None,
            after=self._run(line.after) if line.after else None,
        )

    def troubles(self, trial: Trial) -> list[str]:
        needed = set(trials.jobs_of(trial).values_list("environment", flat=True).distinct())
        return [
            f"Nothing runs on {queue.environment}: {self._logged(queue.trouble).rstrip('.') or 'it is not served'}."
            for queue in fleet.queues(self._project)
            if queue.trouble and queue.environment.pk in needed
        ]

    def _builds(self, trial: Trial) -> list[str]:
        builds = awaited_by(trials.jobs_of(trial)) if self._project.compiles else []
        return [f"{build} is {build.activity} for {build.environment}." for build in builds]

    def _run(self, run: Run) -> CheckedRun:
        return CheckedRun(
            outcome=run.outcome,
            summary=self._reader.sentence(run.summary, self._project.name),
            reason=self._logged(run.reason),
            diagnosis=run.diagnosis or None,
            **{name: getattr(run, name) for name in FIGURES},
        )

    def _logged(self, text: str) -> str:
        return self._reader.text(text) if self._sees_logs else ""
