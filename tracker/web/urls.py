"""Every route, with the ability that it takes. A page takes READ and an action TRIAGE unless it says otherwise."""

from django.urls import path

from tracker.access import Ability
from tracker.web.routes import action, page
from tracker.web.views import (
    approval,
    assets,
    case,
    conformance,
    experiments,
    inbox,
    issue,
    issue_actions,
    issue_list,
    new,
    overview,
    people,
    projects,
    revisions,
    run,
    runners,
    sign_in,
    trials,
)

ANYONE, LOGS = None, Ability.READ_LOGS
OWN, TRIAGE, APPROVE, CONFIGURE = Ability.OWN_ACCOUNT, Ability.TRIAGE, Ability.APPROVE, Ability.CONFIGURE

PROJECT = "projects/<str:project>/"
ISSUE = f"{PROJECT}issues/<int:number>/"
CASE, RUN, PERSON = "cases/<int:case>/", "runs/<int:run>/", "settings/people/<int:person>/"

urlpatterns = [
    path("assets/plotly.min.js", assets.plotly, name="plotly"),
    page("sign-in/", sign_in.form, "sign-in", ANYONE),
    action("sign-in/password/", sign_in.by_password, "sign-in-password", ANYONE),
    page("sign-in/<str:secret>/", sign_in.by_link, "sign-in-link", ANYONE),
    action("sign-in/<str:secret>/use/", sign_in.use_link, "sign-in-use", ANYONE),
    action("sign-out/", sign_in.sign_out, "sign-out", ANYONE),
    page("", overview.show, "overview"),
    page("runners/", runners.show, "runners"),
    # The list
    page("issues/", issue_list.show, "issues"),
    page("issues.csv", issue_list.export, "issues-csv"),
    action("issues/change/", issue_list.change_many, "issues-change"),
    action("issues/change/<int:change>/undo/", issue_list.undo, "issues-undo"),
    action("views/", issue_list.save_view, "view-save", OWN),
    action("views/<int:view>/delete/", issue_list.delete_view, "view-delete", OWN),
    # New issues
    page("new/", new.form, "new", TRIAGE),
    action("new/preview/", new.preview, "new-preview"),
    action("new/save/", new.save, "new-save"),
    # The inbox
    page("inbox/", inbox.show, "inbox"),
    action("inbox/<int:group>/open/", inbox.open_issue, "inbox-open"),
    action("inbox/<int:group>/add/", inbox.add_to_issue, "inbox-add"),
    action("inbox/<int:group>/dismiss/", inbox.dismiss, "inbox-dismiss"),
    # An issue
    page(ISSUE, issue.show, "issue"),
    page(f"{ISSUE}chart/", issue.chart, "issue-chart"),
    page(f"{ISSUE}reports/<int:report>.txt", issue.report_text, "issue-report", LOGS),
    action(f"{ISSUE}assign/", issue_actions.assign, "issue-assign"),
    action(f"{ISSUE}prioritise/", issue_actions.prioritise, "issue-prioritise"),
    action(f"{ISSUE}label/", issue_actions.label, "issue-label"),
    action(f"{ISSUE}note/", issue_actions.note, "issue-note"),
    action(f"{ISSUE}retitle/", issue_actions.retitle, "issue-retitle"),
    action(f"{ISSUE}recheck/", issue_actions.recheck, "issue-recheck"),
    action(f"{ISSUE}hold/", issue_actions.hold, "issue-hold"),
    action(f"{ISSUE}rearm/", issue_actions.rearm, "issue-rearm"),
    action(f"{ISSUE}waive/", issue_actions.waive, "issue-waive"),
    action(f"{ISSUE}close/", issue_actions.close, "issue-close"),
    action(f"{ISSUE}reopen/", issue_actions.reopen, "issue-reopen"),
    action(f"{ISSUE}link/", issue_actions.link_upstream, "issue-link"),
    page(f"{ISSUE}approval/", approval.show, "issue-approval", APPROVE),
    action(f"{ISSUE}approve/", approval.approve, "issue-approve", APPROVE),
    page(f"{ISSUE}cases/new/", case.new_form, "issue-new-case", TRIAGE),
    action(f"{ISSUE}cases/", case.add, "case-add"),
    # A case
    page(CASE, case.show, "case"),
    page(f"{CASE}chart/", case.chart, "case-chart"),
    page(f"{CASE}reproducer/", case.reproducer, "case-reproducer", LOGS),
    page(f"{CASE}edit/", case.edit_form, "case-form", TRIAGE),
    action(f"{CASE}save/", case.edit, "case-edit"),
    action(f"{CASE}recheck/", case.recheck, "case-recheck"),
    action(f"{CASE}waive/", case.waive, "case-waive"),
    action(f"{CASE}tolerance/", case.change_tolerance, "case-tolerance"),
    action(f"{CASE}require/", case.require, "case-require"),
    action(f"{CASE}move/", case.move, "case-move"),
    page("experiments/<int:experiment>/minimal/", experiments.minimal, "minimal", LOGS),
    action("experiments/<int:experiment>/minimal/track/", experiments.track, "minimal-track"),
    # A run
    page(RUN, run.show, "run"),
    page(f"{RUN}reproducer/", run.reproducer, "run-reproducer", LOGS),
    action(f"{RUN}void/", run.void, "run-void"),
    action(f"{RUN}accept/", run.accept, "run-accept"),
    # Revisions
    page(f"{PROJECT}revisions/", revisions.index, "project-revisions"),
    page(f"{PROJECT}revisions/<str:name>/", revisions.show, "revision"),
    page(f"{PROJECT}compare/", revisions.compare, "project-compare"),
    # Sweeps
    page(f"{PROJECT}conformance/", conformance.show, "project-conformance"),
    action(f"{PROJECT}sweep/", conformance.sweep, "project-sweep"),
    action("drafts/<int:draft>/accept/", conformance.accept, "draft-accept"),
    action("drafts/<int:draft>/dismiss/", conformance.dismiss, "draft-dismiss"),
    # Trying a fix
    action(f"{ISSUE}try/", trials.ask, "issue-try"),
    page("trials/<int:trial>/", trials.show, "trial"),
    action("trials/<int:trial>/approve/", trials.approve, "trial-approve", APPROVE),
    # Settings
    page("settings/", people.account, "account", OWN),
    action("settings/password/", people.set_password, "account-password", OWN),
    page("settings/tokens/", people.tokens, "tokens", OWN),
    action("settings/tokens/api/", people.add_api_token, "token-api", OWN),
    action("settings/tokens/runner/", people.add_runner_token, "token-runner", CONFIGURE),
    action("settings/tokens/<int:token>/revoke/", people.revoke_token, "token-revoke", OWN),
    page("settings/people/", people.index, "people", CONFIGURE),
    action("settings/people/add/", people.add, "person-add", CONFIGURE),
    action(f"{PERSON}role/", people.set_role, "person-role", CONFIGURE),
    action(f"{PERSON}invite/", people.invite, "person-invite", CONFIGURE),
    action(f"{PERSON}deactivate/", people.deactivate, "person-deactivate", CONFIGURE),
    page("settings/projects/", projects.index, "projects", CONFIGURE),
    page("settings/new-project/", projects.new_form, "project-new", CONFIGURE),
    action("settings/new-project/save/", projects.add, "project-add", CONFIGURE),
    page(f"settings/{PROJECT}", projects.show, "project-settings", CONFIGURE),
    action(f"settings/{PROJECT}save/", projects.update, "project-update", CONFIGURE),
    action(f"settings/{PROJECT}environments/", projects.add_environment, "environment-add", CONFIGURE),
    action("settings/environments/<int:environment>/", projects.update_environment, "environment-update", CONFIGURE),
]
