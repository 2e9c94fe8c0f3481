from typing import Any

from django.db import migrations, models

from tracker.policy.trend import Error, trend

FAILURES = ("mismatch", "shape", "crash", "timeout", "error")
PURPOSES = [
    (name, name)
    for name in (
        *("requested", "head", "crossing", "original", "confirm", "streak", "control", "bisect", "search"),
        *("history", "compare", "reported", "adhoc"),
    )
]
VERDICTS = [(name, name.title()) for name in ("passed", "broke", "error", "cancelled")]


def keep_tries(apps: Any, editor: Any) -> None:
    """A try ran once on each side, on the commit itself, and its changes were worked out whenever it was shown."""
    adhoc_runs, statuses = (apps.get_model("tracker", name).objects for name in ("AdhocRun", "CaseStatus"))
    for trial in apps.get_model("tracker", "Trial").objects.select_related("issue"):
        cases = list(trial.tried.select_related("before", "after"))
        for tried in cases:
            adhoc_runs.filter(pk=tried.before_id).update(tried=tried, side="head")
            adhoc_runs.filter(pk=tried.after_id).update(tried=tried, side="merge")
            tried.environment_id = tried.after.environment_id
            if trial.finished_at:
                tried.change = _change(tried.before, tried.after)
                if statuses.filter(case=tried.case_id, environment=tried.environment_id, flaky=True).exists():
                    tried.caveat = "The case is flaky, so one run says little."
                if tried.change == "fixed" and _assertions(tried.after) < _assertions(tried.before):
                    tried.change, tried.caveat, tried.test_changed = "changed", "It now makes fewer assertions.", True
            tried.save()
        trial.project_id = trial.issue.project_id
        if trial.base_id:
            trial.merge_id, trial.started_at = trial.revision_id, trial.created_at
        if trial.finished_at:
            changes = {tried.change for tried in cases} - {"not compared"}
            trial.verdict = "broke" if "broke" in changes else "passed" if changes else "error"
            trial.problem = "" if changes else "No case could be compared."
        trial.save()
    editor.connection.check_constraints()  # PostgreSQL alters no table while they are pending


def _change(before: Any, after: Any) -> str:
    if not {before.outcome, after.outcome} <= {*FAILURES, "pass"}:
        return "not compared"
    if before.outcome != after.outcome:
        return "fixed" if after.outcome == "pass" else "broke" if before.outcome == "pass" else "changed"
    return (after.outcome != "pass" and trend(_error(before), _error(after))) or "same"


def _error(run: Any) -> Error:
    figures = run.result.get("figures") or {}
    percent, diff = (figures.get(name) for name in ("mismatch_percent", "max_abs_diff"))
    return Error(percent and float(percent), diff and float(diff))


def _assertions(run: Any) -> int:
    return int((run.result.get("assertions") or 0) + (run.result.get("comparisons") or 0))


def link(model: str, name: str = "+", *, null: bool = True) -> models.ForeignKey[Any, Any]:
    return models.ForeignKey(f"tracker.{model}", models.CASCADE, null=null, related_name=name)


class Migration(migrations.Migration):
    dependencies = [("tracker", "0029_merges")]

    operations = [
        migrations.AddField("trial", "project", link("project", "trials")),
        migrations.AlterField("trial", "issue", link("issue", "trials")),
        migrations.AddField("trial", "askers", models.PositiveIntegerField(default=1)),
        migrations.AddField("trial", "merge", link("revision")),
        migrations.AddField("trial", "started_at", models.DateTimeField(null=True)),
        migrations.AddField("trial", "stalled_at", models.DateTimeField(null=True)),
        migrations.AddField("trial", "verdict", models.CharField(blank=True, choices=VERDICTS, max_length=10)),
        migrations.AddField("trial", "problem", models.TextField(blank=True)),
        migrations.AddField("triedcase", "environment", link("environment")),
        migrations.AddField("triedcase", "seed", models.BigIntegerField(default=0)),
        migrations.AddField("triedcase", "old_tests", link("revision")),
        migrations.AddField("triedcase", "change", models.CharField(blank=True, max_length=12)),
        migrations.AddField("triedcase", "caveat", models.TextField(blank=True)),
        migrations.AddField("triedcase", "test_changed", models.BooleanField(default=False)),
        migrations.AddField("adhocrun", "tried", link("triedcase", "runs")),
        migrations.AddField("adhocrun", "side", models.CharField(blank=True, max_length=16)),
        migrations.AddField("job", "fresh", models.BooleanField(db_default=False, default=False)),
        migrations.AddField("adhocrun", "checks", models.JSONField(null=True)),
        migrations.AddField("adhocrun", "runner_name", models.CharField(blank=True, max_length=200)),
        migrations.AddField("job", "only_on", models.CharField(blank=True, db_default="", default="", max_length=200)),
        migrations.AlterField("job", "purpose", models.CharField(choices=PURPOSES, max_length=12)),
        migrations.AlterField("run", "purpose", models.CharField(choices=PURPOSES, max_length=12)),
        migrations.RunPython(keep_tries, migrations.RunPython.noop),
        migrations.RemoveField("triedcase", "before"),
        migrations.RemoveField("triedcase", "after"),
        migrations.AlterField("trial", "project", link("project", "trials", null=False)),
        migrations.AlterField("triedcase", "environment", link("environment", null=False)),
    ]
