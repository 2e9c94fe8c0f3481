"""The case page and its forms."""

from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from tracker.access import Ability, may
from tracker.actions import cases, evidence, masked_edits
from tracker.actions.issues import find_issue, open_issue
from tracker.actions.reproducers import Draft
from tracker.errors import UserError
from tracker.experiments.reading import findings_shown
from tracker.listing.redaction import redactor_for
from tracker.masking.known import without_secrets
from tracker.models import Case, Issue, Run
from tracker.text import count
from tracker.web.forms.cases import CaseForm, NewCaseForm, ToleranceForm
from tracker.web.inputs import actor_of, page_of, posted, posted_ids, valid, whole_number
from tracker.web.links import link
from tracker.web.replies import go_to
from tracker.web.reproducing import as_download, code_for, content_for
from tracker.web.views.chart import chart_context, chart_for_a_page
from workers.protocol import ReproducerKind

RUNS_PER_PAGE = 25


def show(request: HttpRequest, case: Case) -> HttpResponse:
    runs = Run.with_reported.filter(case=case).defer(*Run.BULKY)
    runs = runs.select_related("revision", "tests_from", "environment").order_by("-pk")
    standings = case.standings.select_related("environment", "run__revision", "fixed_by", "broken_by")
    context = {
        "case": case,
        "issue": case.issue,
        "findings": findings_shown(case=case),
        "code": code_for(request, case.reproducer),
        "runs": page_of(request, runs, RUNS_PER_PAGE),
        "standings": standings.defer(*(f"run__{field}" for field in Run.BULKY)).order_by("environment"),
        "environments": case.issue.project.environments.filter(retired=False),
        "required": list(case.required_environments.all()),
        "tolerance": ToleranceForm(initial={"rtol": case.rtol, "atol": case.atol}),
        **chart_for_a_page(request, case),
    }
    return render(request, "case.html", context)


def chart(request: HttpRequest, case: Case) -> HttpResponse:
    return render(request, "parts/chart.html", {"case": case, **chart_context(request, case)})


def reproducer(request: HttpRequest, case: Case) -> HttpResponse:
    return as_download(request, case, case.reproducer)


def new_form(request: HttpRequest, issue: Issue) -> HttpResponse:
    return render(request, "case_form.html", {"issue": issue, "form": NewCaseForm(), "to": link("case-add", issue)})


def add(request: HttpRequest, issue: Issue) -> HttpResponse:
    form, project = NewCaseForm(request.POST, request.FILES), issue.project
    name = without_secrets(valid(form)["name"])
    if issue.cases.filter(name=name).exists():
        raise UserError(f"The issue already has a case named {name}.")
    drafts, approved = {name: form.draft(project)}, may(request.user, Ability.APPROVE)
    cases.add_cases(project, issue.number, drafts, form.options(project), actor_of(request), approved=approved)
    return go_to(request, issue.get_absolute_url(), "Case added." + _about_reference(drafts[name]))


def edit_form(request: HttpRequest, case: Case) -> HttpResponse:
    expect = redactor_for(request).text(case.expect)
    initial = {"timeout": case.timeout, "expect": expect, "known_bad": case.known_bad and case.known_bad.name}
    if case.reproducer and case.reproducer.kind != ReproducerKind.ONNX:
        initial[case.reproducer.kind] = content_for(request, case.reproducer).decode(errors="replace")
    context = {"issue": case.issue, "case": case, "form": CaseForm(initial=initial), "to": link("case-edit", case)}
    return render(request, "case_form.html", context)


def edit(request: HttpRequest, case: Case) -> HttpResponse:
    form, project = CaseForm(request.POST, request.FILES), case.issue.project
    draft, options = form.draft(project), form.options(project)
    if draft and posted(request, "was") != (case.reproducer.blob_id if case.reproducer else ""):
        raise UserError("Someone changed the reproducer meanwhile. Copy yours, and open this page again.")
    approved = may(request.user, Ability.APPROVE)
    masked_edits.change_case(case, draft, options, redactor_for(request), actor_of(request), approved=approved)
    return go_to(request, case.issue.get_absolute_url(), "Case saved." + _about_reference(draft))


def _about_reference(draft: Draft | None) -> str:
    return " A runner will make its expected outputs." if draft and draft.completed().needs_reference else ""


def recheck(request: HttpRequest, case: Case) -> str:
    return f"Queued {count(evidence.recheck(case.issue, actor_of(request), case), 'run')}."


def waive(request: HttpRequest, case: Case) -> str:
    evidence.waive(case, actor_of(request), waived=not posted(request, "undo"))
    return "Waived: the issue may close without it." if case.waived else "It counts again."


def change_tolerance(request: HttpRequest, case: Case) -> str:
    cases.change_tolerance(case, **valid(ToleranceForm(request.POST)), actor=actor_of(request))
    return "Tolerance changed."


def require(request: HttpRequest, case: Case) -> str:
    chosen = case.issue.project.environments.filter(pk__in=posted_ids(request, "environment"))
    evidence.require_environments(case, chosen, actor_of(request))
    return "Saved where it must pass."


@transaction.atomic
def move(request: HttpRequest, case: Case) -> str:
    project, actor = case.issue.project, actor_of(request)
    if number := posted(request, "to"):
        target = find_issue(project, whole_number(number, "the issue's number"))
    else:
        target = open_issue(project, None, case.name, actor)
    evidence.move_case(case, target, actor)
    return f"Moved to issue {target.number}."
