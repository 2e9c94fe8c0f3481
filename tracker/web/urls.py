"""Every route, with the ability that it takes. A page takes READ and an action TRIAGE unless it says otherwise."""

from django.urls import path

from tracker.security.access import Ability
from tracker.web import assets
from tracker.web.routing import action, page
from tracker.web.views import (
    approvals,
    backlog,
    case,
    checks,
    conformance,
    inbox,
    issue,
    issue_list,
    new_issue,
    overview,
    people,
    projects,
    reproducers,
    revisions,
    run,
    runtimes,
    sign_in,
    tolerances,
    unmerged,
)

ANYONE, LOGS = None, Ability.READ_LOGS
OWN, TRIAGE, APPROVE, CONFIGURE = Ability.OWN_ACCOUNT, Ability.TRIAGE, Ability.APPROVE, Ability.CONFIGURE

PROJECT = "projects/<str:project>/"
ISSUE = f"{PROJECT}issues/<int:number>/"
CASE, RUN, PERSON = "cases/<int:case>/", "runs/<int:run>/", "settings/people/<int:person>/"
ENVIRONMENT = "settings/environments/<int:environment>/"

urlpatterns = [
    path("assets/plotly.min.js", assets.plotly, name="plotly"),
    path("assets/harness.tar.gz", assets.harness_archive, name="harness"),
    page("sign-in/", sign_in.form, "sign-in", ANYONE),
    action("sign-in/password/", sign_in.by_password, "sign-in-password", ANYONE),
    page("sign-in/<str:secret>/", sign_in.by_link, "sign-in-link", ANYONE),
    action("sign-in/<str:secret>/use/", sign_in.use_link, "sign-in-use", ANYONE),
    action("sign-out/", sign_in.sign_out, "sign-out", ANYONE),
    page("", overview.show, "overview"),
    page("runners/", overview.runners, "runners"),
    # The list
    page("issues/", issue_list.show, "issues"),
    page("issues.csv", issue_list.export, "issues-csv"),
    action("issues/change/", issue_list.change_many, "issues-change"),
    action("issues/change/<int:change>/undo/", issue_list.undo, "issues-undo"),
    action("views/", issue_list.save_view, "view-save", OWN),
    action("views/<int:view>/delete/", issue_list.delete_view, "view-delete", OWN),
    # New issues
    page("new/", new_issue.form, "new", TRIAGE),
    action("new/preview/", new_issue.preview, "new-preview"),
    action("new/save/", new_issue.save, "new-save"),
    # The inbox
    page("inbox/", inbox.show, "inbox"),
    action("inbox/<int:group>/open/", inbox.open_issue, "inbox-open"),
    action("inbox/<int:group>/add/", inbox.add_to_issue, "inbox-add"),
    action("inbox/<int:group>/dismiss/", inbox.dismiss, "inbox-dismiss"),
    # An issue
    page(ISSUE, issue.show, "issue"),
    page(f"{ISSUE}chart/", issue.chart, "issue-chart"),
    page(f"{ISSUE}reports/<int:report>.txt", issue.report_text, "issue-report", LOGS),
    action(f"{ISSUE}assign/", issue.assign, "issue-assign"),
    action(f"{ISSUE}prioritise/", issue.prioritise, "issue-prioritise"),
    action(f"{ISSUE}label/", issue.label, "issue-label"),
    action(f"{ISSUE}note/", issue.note, "issue-note"),
    action(f"{ISSUE}retitle/", issue.retitle, "issue-retitle"),
    action(f"{ISSUE}recheck/", issue.recheck, "issue-recheck"),
    action(f"{ISSUE}hold/", issue.hold, "issue-hold"),
    action(f"{ISSUE}rearm/", issue.rearm, "issue-rearm"),
    action(f"{ISSUE}waive/", issue.waive, "issue-waive"),
    action(f"{ISSUE}close/", issue.close, "issue-close"),
    action(f"{ISSUE}reopen/", issue.reopen, "issue-reopen"),
    action(f"{ISSUE}link/", issue.link_upstream, "issue-link"),
    page(f"{ISSUE}approval/", approvals.of_issue, "issue-approval", APPROVE),
    action(f"{ISSUE}approve/", approvals.approve_in_issue, "issue-approve", APPROVE),
    page(f"{ISSUE}cases/new/", case.new_form, "issue-new-case", TRIAGE),
    action(f"{ISSUE}cases/", case.add, "case-add"),
    # A case
    page(CASE, case.show, "case"),
    page(f"{CASE}chart/", case.chart, "case-chart"),
    page(f"{CASE}advice/", tolerances.advice, "case-advice"),
    page(f"{CASE}reproducer/", case.reproducer, "case-reproducer", LOGS),
    page(f"{CASE}edit/", case.edit_form, "case-form", TRIAGE),
    action(f"{CASE}save/", case.edit, "case-edit"),
    action(f"{CASE}recheck/", case.recheck, "case-recheck"),
    action(f"{CASE}waive/", case.waive, "case-waive"),
    action(f"{CASE}tolerance/", case.change_tolerance, "case-tolerance"),
    action(f"{CASE}require/", case.require, "case-require"),
    action(f"{CASE}move/", case.move, "case-move"),
    action(f"{CASE}track/", runtimes.track, "runtime-track"),
    page("attachments/<int:attachment>/", reproducers.download_attachment, "attachment", APPROVE),
    page("experiments/<int:experiment>/minimal/", reproducers.download_minimal_model, "minimal", LOGS),
    action("experiments/<int:experiment>/minimal/track/", reproducers.track_minimal_model, "minimal-track"),
    # A run
    page(RUN, run.show, "run"),
    page(f"{RUN}reproducer/", run.reproducer, "run-reproducer", LOGS),
    action(f"{RUN}void/", run.void, "run-void"),
    action(f"{RUN}accept/", run.accept, "run-accept"),
    # Revisions
    page(f"{PROJECT}revisions/", revisions.index, "project-revisions"),
    page(f"{PROJECT}revisions/<path:name>/", revisions.show, "revision"),
    page(f"{PROJECT}compare/", revisions.compare, "project-compare"),
    page(f"{PROJECT}creeping/", tolerances.creeping, "project-creeping"),
    # The backlog and its approvals
    page(f"{PROJECT}backlog/", backlog.show, "project-backlog"),
    page(f"{PROJECT}backlog.md", backlog.export, "project-backlog-markdown"),
    action(f"{PROJECT}imports/", backlog.start_import, "import-start"),
    action(f"{PROJECT}imports/stop/", backlog.stop_import, "import-stop"),
    action(f"{PROJECT}imports/resume/", backlog.resume_import, "import-resume"),
    page(f"{PROJECT}approvals/", approvals.queue, "project-approvals", APPROVE),
    action(f"{PROJECT}approve/", approvals.approve_in_queue, "project-approve", APPROVE),
    # Sweeps
    page(f"{PROJECT}conformance/", conformance.show, "project-conformance"),
    action(f"{PROJECT}sweep/", conformance.sweep, "project-sweep"),
    action("drafts/<int:draft>/accept/", conformance.accept, "draft-accept"),
    action("drafts/<int:draft>/dismiss/", conformance.dismiss, "draft-dismiss"),
    # Checks and tries
    page(f"{PROJECT}checks/", checks.index, "project-checks"),
    page(f"{PROJECT}unmerged/", unmerged.show, "project-unmerged"),
    action(f"{PROJECT}check/", checks.start, "check-start"),
    action(f"{ISSUE}try/", checks.try_fix, "issue-try"),
    page("trials/<int:trial>/", checks.show, "trial"),
    action("trials/<int:trial>/approve/", checks.approve, "trial-approve", APPROVE),
    action("trials/<int:trial>/cancel/", checks.cancel, "trial-cancel"),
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
    action(f"settings/{PROJECT}rename/", projects.rename, "project-rename", CONFIGURE),
    page(f"settings/{PROJECT}deletion/", projects.confirm_deletion, "project-deletion", CONFIGURE),
    action(f"settings/{PROJECT}delete/", projects.delete, "project-delete", CONFIGURE),
    action(f"settings/{PROJECT}environments/", projects.add_environment, "environment-add", CONFIGURE),
    action(f"settings/{PROJECT}runtimes/", runtimes.add, "runtime-add", CONFIGURE),
    action(f"settings/{PROJECT}runtimes/follow/", runtimes.follow, "runtime-follow", CONFIGURE),
    action(f"settings/{PROJECT}runtimes/unfollow/", runtimes.unfollow, "runtime-unfollow", CONFIGURE),
    action(ENVIRONMENT, projects.update_environment, "environment-update", CONFIGURE),
    page(f"{ENVIRONMENT}deletion/", projects.confirm_environment_deletion, "environment-deletion", CONFIGURE),
    action(f"{ENVIRONMENT}delete/", projects.delete_environment, "environment-delete", CONFIGURE),
]
