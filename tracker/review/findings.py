"""What experiments have found, for pages, comments and JSON."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from django.db.models import F, Prefetch, QuerySet

from tracker.models import Experiment, Issue, Run
from tracker.policy.causes import CAUSES, replaces, sentence_for
from workers.harness.summary import ROUNDING
from workers.protocol import Diagnosis, Findings, Layer

# Two runs that agree in these show the same failure, and so share an experiment.
FAILURE_FIELDS = ("epoch", "environment_id", "outcome", "error_type", "mismatched", "max_abs_diff")
READ = [*(field.name for field in Experiment._meta.fields), "run__revision__name", "run__environment__name"]


def failure_key(run: Run | Mapping[str, Any]) -> str:
    """Names a run's failure. The last digits of a difference change with the order of sums, so two are enough."""
    *exact, difference = (getattr(run, name) if isinstance(run, Run) else run[name] for name in FAILURE_FIELDS)
    return " ".join([*map(str, exact), f"{difference or 0:.2g}"])


@dataclass
class Finding:
    experiment: Experiment

    @cached_property
    def found(self) -> Findings:
        """Without the layers, of which there may be thousands."""
        return Findings.model_validate(self.experiment.findings | {"layers": []})

    @property
    def layers(self) -> list[Layer]:
        return Findings.model_validate(self.experiment.findings).layers

    @property
    def text(self) -> str:
        return sentence_for(self.found)

    def as_data(self) -> dict[str, Any]:
        experiment, found = self.experiment, self.found
        return {
            "id": experiment.pk,
            "run": experiment.run_id,
            "revision": experiment.run.revision.name,
            "environment": experiment.run.environment.name,
            "label": experiment.label,
            "text": self.text,
            **found.model_dump(exclude={"minimal", "obstacle"}),
            **{name: experiment.findings[name] for name in ("layers", "first_bad") if name in experiment.findings},
            "minimal_nodes": found.minimal and found.minimal.nodes,
            "has_minimal_model": experiment.minimal_id is not None,
            "tracked_as": experiment.tracked_as_id,
            "obstacle": found.obstacle or None,
        }


def concluded() -> QuerySet[Experiment]:
    """The experiments that have findings about their case's present reproducer and tolerance."""
    experiments = Experiment.objects.exclude(label="").filter(run__epoch=F("case__epoch"), run__voided=False)
    return experiments.select_related("run__revision", "run__environment").only(*READ)


def with_concluded(path: str = "experiments", to_attr: str | None = None) -> "Prefetch[Any]":
    return Prefetch(path, concluded(), to_attr)


def findings_of(experiments: Iterable[Experiment]) -> list[Finding]:
    return [Finding(experiment) for experiment in experiments]


def findings_shown(**filters: Any) -> list[Finding]:
    experiments = concluded().filter(**filters).select_related("case").only(*READ, "case__name")
    return findings_of(experiments.prefetch_related("minimal", "tracked_as__issue__project"))


def findings_about(run: Run) -> list[Finding]:
    return findings_shown(case=run.case_id, failure=failure_key(run)) if run.failed else []


def newest_findings(issue: Issue) -> list[Finding]:
    """The newest of each case and environment, if it found anything."""
    experiments = concluded().filter(case__issue=issue).select_related("case")
    newest = findings_of({(each.case_id, each.run.environment_id): each for each in experiments}.values())
    return [each for each in newest if each.experiment.label in CAUSES or each.found.first_diverging]


def diagnosis_of(run: Mapping[str, Any], experiments: Iterable[Experiment]) -> dict[str, str | None]:
    """A cause found by experiment says more than the look of the tensors, whose label stays as the symptom."""
    symptom = run["diagnosis"] or None
    diagnosis = {"diagnosis": symptom, "diagnosis_text": run["diagnosis_text"] or None, "symptom": symptom}
    for experiment in experiments:
        if replaces(experiment.label, run["outcome"], symptom) and experiment.failure == failure_key(run):
            diagnosis |= {"diagnosis": experiment.label, "diagnosis_text": Finding(experiment).text}
    return diagnosis


def shown_diagnosis(run: Run, experiments: Iterable[Experiment]) -> Diagnosis:
    """Pages show a symptom beside its cause. They can only disagree on rounding, and there the cause wins."""
    final = diagnosis_of(vars(run), experiments) if run.diagnosis else {}
    label = final.get("diagnosis") or ""
    if label != run.diagnosis and ROUNDING in (label, run.diagnosis):
        return Diagnosis(label=label, evidence=final["diagnosis_text"] or "")
    return Diagnosis(label=run.diagnosis, evidence=run.diagnosis_text)
