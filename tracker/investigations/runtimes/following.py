"""Following a runtime, leaving it, and making an issue of a failure there."""

from django.db import transaction

from tracker.base.errors import UserError
from tracker.base.text import clean
from tracker.investigations.runtimes.planning import is_run_elsewhere, runs_of
from tracker.investigations.runtimes.results import lines_of
from tracker.issues import projects
from tracker.issues.actions import open_issue
from tracker.issues.editing import editing, log_change, save_valid
from tracker.models import Case, Environment, Following, Project
from tracker.models.projects import LONGEST_HISTORY
from tracker.models.signals import cases_added
from workers.harness.backends import backend_names

USUAL_HISTORY = 10


def find_following(project: Project, name: str) -> Following:
    if following := project.followings.select_related("runtime").filter(runtime__name=clean(name)).first():
        return following
    known = ", ".join(project.followings.values_list("runtime__name", flat=True))
    hint = f"It follows: {known}." if known else "Follow one with `allclose runtime add`."
    raise UserError(f"The project {project} follows no runtime named {name!r}. {hint}")


def add_runtime(project: Project, runtime: Project, environment: Environment, history: int | None) -> Following:
    """Make the runtime's project, and follow it. An environment with no backend gets the runtime's own."""
    _check_history(history)
    if Project.objects.filter(name=clean(runtime.name)).exists():
        raise UserError(f"There is already a project named {runtime.name!r}. To follow it as it is, give no source.")
    environment.backend = environment.backend or projects.backend_for(runtime)
    if not environment.backend:  # the default would show ONNX Runtime's results under this one's name
        raise UserError(f"Say which backend runs models on {runtime}: {', '.join(backend_names())} or a module.")
    projects.add_project(runtime, environment)
    return follow(project, runtime, history)


@transaction.atomic
def follow(project: Project, runtime: Project, history: int | None) -> Following:
    """Again, it only changes the history."""
    _check_history(history)
    if runtime == project:
        raise UserError("A project's cases run on its own revisions already. Name another runtime.")
    usual = 1 if runtime.compiles else USUAL_HISTORY
    following, _ = project.followings.get_or_create(runtime=runtime, defaults={"history": usual})
    following.history = history or following.history
    following.save()
    return following


@transaction.atomic
def unfollow(following: Following) -> None:
    """The runtime's project stays, with its issues."""
    list(following.runtime.environments.select_for_update(no_key=True))  # which `planning` holds while it queues
    runs_of(following).only("pk").delete()
    following.delete()


@transaction.atomic
def track(case: Case, following: Following, actor: str, *, may_publish: bool) -> Case:
    """Copy the case into a new issue of the runtime, which gathers evidence of its own. Again, it gives that copy."""
    runtime, origin = following.runtime, case.issue
    Project.objects.select_for_update(no_key=True).get(pk=runtime.pk)
    lines = [line for line in lines_of(origin.project, [case])[case.pk] if line.runtime == runtime]
    if copy := next((line.tracked_as for line in lines if line.tracked_as), None):
        return copy
    if not is_run_elsewhere(case):
        raise UserError(f"{case} does not run on other runtimes. That takes an approved ONNX model.")
    failures = [result.revision for line in lines for result in line.results if result.failed]
    if not failures:
        raise UserError(f"{case} has not failed on {runtime}.")
    if runtime.public_logs and not origin.project.public_logs and not may_publish:
        raise UserError(f"Anyone may read the reproducers of {runtime}, so only a maintainer can put this one there.")
    same = ("name", "reproducer", "approved", "timeout", "rtol", "atol", "criteria")
    copy = Case(
        known_bad=max(failures, key=lambda each: each.position or 0), **{name: getattr(case, name) for name in same}
    )
    with editing(open_issue(runtime, None, case.name, actor)) as copy.issue:
        save_valid(copy)
        log_change(copy.issue, actor, f"Copied {case} from {origin}")
        cases_added.send(Case, project=runtime, cases=[copy])
    log_change(origin, actor, f"Tracked the failure of {case} on {runtime} as {copy.issue}")
    return copy


def _check_history(history: int | None) -> None:
    if history is not None and not 1 <= history <= LONGEST_HISTORY:
        raise UserError(f"The history is from 1 to {LONGEST_HISTORY} revisions.")
