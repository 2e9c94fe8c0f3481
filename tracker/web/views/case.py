"""A case's page, and the actions that add and change a case."""

from django.db import transaction
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import render

from tracker.base.errors import UserError
from tracker.base.text import count
from tracker.issues import cases, masked_edits
from tracker.issues.actions import find_issue, open_issue
from tracker.issues.reproducers import NewReproducer
from tracker.models import Case, Issue, Run
from tracker.models.fields import across
from tracker.policy.tolerance import Tolerance
from tracker.review.findings import findings_shown
from tracker.review.references import obstacle_to_reference
from tracker.security.access import Ability, may
from tracker.security.masking import without_secrets
from tracker.security.redaction import redactor_for
from tracker.web.charts.error import chart_context, chart_for_a_page
from tracker.web.forms import (
    actor_of,
    go_to,
    on_this_site,
    page_of,
    posted,
    posted_ids,
    valid,
    whole_number,
)
from tracker.web.listings import listing_of
from tracker.web.tags import link
from tracker.web.views.approvals import with_packages
from tracker.web.views.case_forms import CaseForm, NewCaseForm, ToleranceForm
from tracker.web.views.reproducers import as_download, content_for
from tracker.web.views.tolerances import advice_context
from workers.protocol import ReproducerKind

RUNS_PER_PAGE = 25


def show(request: HttpRequest, case: Case) -> HttpResponse:
    runs = Run.with_reported.filter(case=case).defer(*Run.BULKY)
    runs = runs.select_related("revision", "tests_from", "environment").order_by("-pk")
    statuses = case.statuses.select_related("environment", "run__revision", "fixed_by", "broken_by")
    named = redactor_for(request).sees_logs
    context = {
        "case": case,
        "issue": case.issue,
        "findings": findings_shown(case=case),
        "listing": listing_of(case.reproducer, redactor_for(request)),
        "with_packages": with_packages(request, case.issue.project),
        "runs": page_of(request, runs, RUNS_PER_PAGE),
        "statuses": statuses.defer(*across(["run"], Run.BULKY)).order_by("environment"),
        "environments": case.issue.project.environments.filter(retired=False),
        "required": list(case.required_environments.all()),
        "tolerance": ToleranceForm(case),
        "limits": Tolerance.of(case).lines(named=named),
        "first_limits": case.first_tolerance and Tolerance(*case.first_tolerance).lines(named=named),
        "no_reference": obstacle_to_reference(case.issue.project, case) if case.awaits_reference else None,
        **chart_for_a_page(request, case),
    }
    if context["runs"] and not context.get("chart_follows"):  # or else it follows the page, as the chart does
        context |= advice_context(request, case)
    return render(request, "case/page.html", context)


def chart(request: HttpRequest, case: Case) -> HttpResponse:
    return render(request, "parts/chart.html", {"case": case, **chart_context(request, case)})


def reproducer(request: HttpRequest, case: Case) -> HttpResponseBase:
    return as_download(request, case, case.reproducer)


def new_form(request: HttpRequest, issue: Issue) -> HttpResponse:
    return render(request, "case/form.html", {"issue": issue, "form": NewCaseForm(), "to": link("case-add", issue)})


def add(request: HttpRequest, issue: Issue) -> HttpResponse:
    form, project = NewCaseForm(request.POST, request.FILES), issue.project
    name = without_secrets(valid(form)["name"])
    cases.check_name_is_free(issue, name)
    given, approved = {name: form.new_reproducer(project)}, may(request.user, Ability.APPROVE)
    cases.add_cases(project, issue.number, given, form.options(project), actor_of(request), approved=approved)
    return go_to(request, issue.get_absolute_url(), "Case added." + _about_reference(given[name]))


def edit_form(request: HttpRequest, case: Case) -> HttpResponse:
    expect = redactor_for(request).text(case.expect)
    initial = {"timeout": case.timeout, "expect": expect, "known_bad": case.known_bad and case.known_bad.name}
    if case.reproducer and case.reproducer.kind != ReproducerKind.ONNX:
        initial[case.reproducer.kind] = content_for(request, case.reproducer).decode(errors="replace")
    context = {"issue": case.issue, "case": case, "form": CaseForm(initial=initial), "to": link("case-edit", case)}
    context["listing"] = listing_of(case.reproducer, redactor_for(request))  # saving may approve what a box hides
    return render(request, "case/form.html", context)


def edit(request: HttpRequest, case: Case) -> HttpResponse:
    form, project = CaseForm(request.POST, request.FILES), case.issue.project
    new_reproducer, options = form.new_reproducer(project), form.options(project)
    if new_reproducer and posted(request, "was") != (case.reproducer.blob_id if case.reproducer else ""):
        raise UserError("Someone changed the reproducer meanwhile. Copy yours, and open this page again.")
    approved = may(request.user, Ability.APPROVE)
    masked_edits.change_case(case, new_reproducer, options, redactor_for(request), actor_of(request), approved=approved)
    back = on_this_site(request, posted(request, "next") or case.issue.get_absolute_url())
    return go_to(request, back, "Case saved." + _about_reference(new_reproducer))


def _about_reference(new_reproducer: NewReproducer | None) -> str:
    return (
        " A runner will make its expected outputs."
        if new_reproducer and new_reproducer.completed().needs_reference
        else ""
    )


def recheck(request: HttpRequest, case: Case) -> str:
    return f"Queued {count(cases.recheck(case.issue, actor_of(request), case), 'run')}."


def waive(request: HttpRequest, case: Case) -> str:
    cases.waive(case, actor_of(request), waived=not posted(request, "undo"))
    return "Waived: the issue may close without it." if case.waived else "It counts again."


def change_tolerance(request: HttpRequest, case: Case) -> str:
    form = ToleranceForm(case, request.POST)
    given = valid(form)
    cases.change_tolerance(case, given["rtol"], given["atol"], given["reason"], actor_of(request), form.criteria())
    return "Tolerance changed."


def require(request: HttpRequest, case: Case) -> str:
    chosen = case.issue.project.environments.filter(pk__in=posted_ids(request, "environment"))
    cases.require_environments(case, chosen, actor_of(request))
    return "Saved where it must pass."


@transaction.atomic
def move(request: HttpRequest, case: Case) -> str:
    project, actor = case.issue.project, actor_of(request)
    if number := posted(request, "to"):
        target = find_issue(project, whole_number(number, "the issue's number"))
    else:
        target = open_issue(project, None, case.name, actor)
    cases.move_case(case, target, actor)
    return f"Moved to issue {target.number}."
