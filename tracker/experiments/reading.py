"""Findings for pages, comments and JSON."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from django.db.models import F, Prefetch, QuerySet

from tracker.experiments.failures import failure_key
from tracker.experiments.wording import CAUSES, sentence_for
from tracker.models import Experiment, Issue
from workers.protocol import Findings

READ = [*(field.name for field in Experiment._meta.fields), "run__revision__name", "run__environment__name"]


@dataclass
class Finding:
    experiment: Experiment

    @cached_property
    def found(self) -> Findings:
        return Findings.model_validate(self.experiment.findings)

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
            "minimal_nodes": found.minimal and found.minimal.nodes,
            "has_minimal_model": experiment.minimal_id is not None,
            "tracked_as": experiment.tracked_as_id,
            "obstacle": found.obstacle or None,
        }


def concluded() -> QuerySet[Experiment]:
    """Those that have findings about their case's present reproducer and tolerance."""
    experiments = Experiment.objects.exclude(label="").filter(run__epoch=F("case__epoch"), run__voided=False)
    return experiments.select_related("run__revision", "run__environment").only(*READ)


def with_concluded(path: str = "experiments", to_attr: str | None = None) -> "Prefetch[Any]":
    return Prefetch(path, concluded(), to_attr)


def findings_of(experiments: Iterable[Experiment]) -> list[Finding]:
    return [Finding(experiment) for experiment in experiments]


def findings_shown(**filters: Any) -> list[Finding]:
    experiments = concluded().filter(**filters).select_related("case").only(*READ, "case__name")
    return findings_of(experiments.prefetch_related("minimal", "tracked_as__issue__project"))


def telling_findings(issue: Issue) -> list[Finding]:
    """The newest of each case and environment, if it found anything."""
    experiments = concluded().filter(case__issue=issue).select_related("case")
    newest = findings_of({(each.case_id, each.run.environment_id): each for each in experiments}.values())
    return [each for each in newest if each.experiment.label in CAUSES or each.found.first_diverging]


def diagnosis_of(run: Mapping[str, Any], experiments: Iterable[Experiment]) -> dict[str, str | None]:
    """A cause found by experiment says more than the look of the tensors, whose label stays as the symptom."""
    symptom = run["diagnosis"] or None
    diagnosis = {"diagnosis": symptom, "diagnosis_text": run["diagnosis_text"] or None, "symptom": symptom}
    for experiment in experiments:
        if experiment.label in CAUSES and experiment.failure == failure_key(run):
            diagnosis |= {"diagnosis": experiment.label, "diagnosis_text": Finding(experiment).text}
    return diagnosis
