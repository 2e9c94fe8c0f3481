from collections.abc import Sequence
from typing import Annotated, Any

from django.db import transaction
from django.db.models import prefetch_related_objects
from ninja import Query, Router, Schema
from pydantic import AliasPath, Field

from tracker.access import Ability
from tracker.actions import cases, evidence, masked_edits, reproducers
from tracker.actions.issues import find_issue
from tracker.actions.projects import find_environment
from tracker.api.auth import READ, TRIAGE, Request
from tracker.api.fields import LOGGED, Input, Logged, Name, Number, ReadFailure, Redacted
from tracker.api.finding import CASE, ISSUE, case_at, issue_at
from tracker.api.paging import Page, Paged, Paging
from tracker.api.triage import Queued
from tracker.errors import UserError
from tracker.experiments.reading import concluded, findings_of, with_concluded
from tracker.masking.known import without_secrets
from tracker.models import Case, Project, Reproducer
from tracker.policy.terms import Status
from tracker.revisions.sync import find_revision
from workers.protocol import Attribute, Node, ReproducerKind

router = Router(tags=["Cases"])


class ReproducerOut(Schema):
    kind: ReproducerKind
    digest: str = Field(alias="blob_id", description="The SHA-256 of its content.")
    size: int
    command: Logged
    operators: list[str]
    origin: Redacted
    needs_reference: bool = Field(description="A model whose expected outputs a runner has yet to make.")
    network: bool = Field(alias="by_maintainer", description="Only what a maintainer added has it.")

    @staticmethod
    def resolve_operators(reproducer: Reproducer) -> list[str]:
        return reproducer.operators.split()


class StandingOut(Schema):
    environment: str = Field(validation_alias=AliasPath("environment", "name"))
    status: Status
    required: bool
    flaky: bool
    run: int | None = Field(alias="run_id", description="The telling one on the newest revision.")


class ExperimentOut(Schema):
    id: int
    run: int = Field(description="That showed the failure.")
    revision: str
    environment: str
    label: str = Field(description="`optimizer`, `ignored-attribute` or `unexplained`.")
    text: Redacted
    optimizer: bool | None = Field(description="Whether it passes with graph optimisations off.")
    attributes: list[Attribute] = Field(description="Without any one, the reference gives the backend's output.")
    nodes: int | None
    first_diverging: Node | None
    minimal_nodes: int | None
    has_minimal_model: bool
    tracked_as: int | None = Field(description="The case that was made of the minimal model.")
    obstacle: Annotated[str | None, LOGGED] = Field(description="What kept some experiments from being made.")


class CaseOut(Schema):
    id: int
    project: str = Field(validation_alias=AliasPath("issue", "project", "name"))
    issue: int = Field(validation_alias=AliasPath("issue", "number"))
    name: Redacted
    reported: ReadFailure = Field(description="The failure as `allclose parse --json` gives it.")
    reproducer: ReproducerOut | None
    approved: bool
    waived: bool
    rtol: float | None
    atol: float | None
    timeout: float
    expect: Logged
    known_bad: str | None = Field(None, validation_alias=AliasPath("known_bad", "name"))
    required_environments: list[str] = Field(description="None means wherever it has failed.")
    epoch: int = Field(description="Only runs of this epoch are evidence.")
    standings: list[StandingOut]
    experiments: list[ExperimentOut]

    @staticmethod
    def resolve_experiments(case: Case) -> list[dict[str, Any]]:
        experiments = case.concluded if hasattr(case, "concluded") else concluded().filter(case=case)
        return [finding.as_data() for finding in findings_of(experiments)]

    @staticmethod
    def resolve_required_environments(case: Case) -> list[str]:
        return [environment.name for environment in case.required_environments.all()]


class Code(Input):
    """Just one of these. A model is uploaded as a file instead."""

    command: str | None = Field(None, description="A shell line.")
    script: str | None = Field(None, description="Python source.")
    conformance: Name | None = Field(None, description="The name of one of ONNX's own tests.")

    def draft(self, project: Project) -> reproducers.Draft:
        match self.command, self.script, self.conformance:
            case str(command), None, None:
                return reproducers.from_command(command)
            case None, str(script), None:
                return reproducers.from_script(script.encode())
            case None, None, str(test):
                return reproducers.from_conformance(reproducers.conformance_suite(project), test)
        raise UserError("Give one of command, script and conformance.")


class CaseSettings(Input):
    timeout: float | None = None
    expect: str | None = Field(None, description="A regular expression that the output of a pass holds.")
    known_bad: Name | None = Field(None, description="A revision on which it fails.")

    def options(self, project: Project, rtol: float | None = None, atol: float | None = None) -> cases.CaseOptions:
        known_bad = find_revision(project, self.known_bad) if self.known_bad else None
        return cases.CaseOptions(rtol, atol, self.timeout, self.expect, known_bad)


class NewCase(CaseSettings):
    name: str
    reproducer: Code | None = None
    rtol: float | None = None
    atol: float | None = None


class CaseChange(CaseSettings):
    waived: bool | None = None
    required_environments: list[str] | None = Field(None, max_length=100)
    issue: Number | None = Field(None, description="Moves it there, with its runs.")


class Tolerance(Input):
    rtol: float
    atol: float
    reason: str


def with_details(found: Sequence[Case]) -> Sequence[Case]:
    related = ("issue__project", "reproducer", "known_bad", "required_environments", "standings__environment")
    prefetch_related_objects(found, *related, with_concluded(to_attr="concluded"))
    return found


@router.get(ISSUE + "/cases", auth=READ, response=Page[CaseOut])
def list_cases(request: Request, project: str, number: int, paging: Query[Paging]) -> Paged:
    page = paging.by_key(request, issue_at(project, number).cases.all())
    return page | {"items": with_details(page["items"])}


@router.post(ISSUE + "/cases", auth=TRIAGE, response={201: CaseOut})
def add_case(request: Request, project: str, number: int, body: NewCase) -> Case:
    """A triager's reproducer waits for approval."""
    issue, name = issue_at(project, number), without_secrets(body.name).strip()
    draft = body.reproducer.draft(issue.project) if body.reproducer else None
    options = body.options(issue.project, body.rtol, body.atol)
    approved = request.auth.may(Ability.APPROVE)
    if issue.cases.filter(name=name).exists():  # or its tolerance could change with no reason given
        raise UserError(f"Issue {number} already has a case named {name}.")
    cases.add_cases(issue.project, number, {name: draft}, options, request.auth.name, approved=approved)
    return issue.cases.get(name=name)


@router.get(CASE, auth=READ, response=CaseOut)
def get_case(request: Request, case: int) -> Case:
    return with_details([case_at(case)])[0]


@router.patch(CASE, auth=TRIAGE, response=CaseOut)
def change_case(request: Request, case: int, body: CaseChange) -> Case:
    """Only the keys that are given change: all of them, or none."""
    found, actor = case_at(case), request.auth.name
    project = found.issue.project
    options = body.options(project)
    with transaction.atomic():
        # First, as it locks the two issues in the order that cannot deadlock.
        if body.issue and body.issue != found.issue.number:
            evidence.move_case(found, find_issue(project, body.issue), actor)
        masked_edits.change_case(found, None, options, request.auth.redactor, actor, approved=False)
        if body.waived is not None:
            evidence.waive(found, actor, body.waived)
        if body.required_environments is not None:
            environments = [find_environment(project, name) for name in dict.fromkeys(body.required_environments)]
            evidence.require_environments(found, environments, actor)
    return found


@router.put(CASE + "/tolerance", auth=TRIAGE, response=CaseOut)
def change_tolerance(request: Request, case: int, body: Tolerance) -> Case:
    """A pass that depends on the change is never called a fix."""
    found = case_at(case)
    cases.change_tolerance(found, body.rtol, body.atol, body.reason, request.auth.name)
    return found


@router.post(CASE + "/recheck", auth=TRIAGE, response={202: Queued})
def recheck_case(request: Request, case: int) -> dict[str, int]:
    """Run it again on the newest revision."""
    found = case_at(case)
    return {"runs": evidence.recheck(found.issue, request.auth.name, found)}
