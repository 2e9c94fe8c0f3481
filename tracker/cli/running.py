"""Commands that run cases."""

import os
import time
from collections import Counter
from contextlib import suppress
from typing import Annotated

import typer

from tracker.cli.console import ProjectName, open_project, say
from tracker.cli.status import print_issues
from tracker.errors import UserError
from tracker.home import open_database
from tracker.text import count

app = typer.Typer()

DEFAULT_PORT = 8000
DEMO_CACHE_BYTES = 500 * 2**20


@app.command()
def serve(
    port: int = DEFAULT_PORT,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    demo: Annotated[bool, typer.Option("--demo", help="Track real ONNX Runtime bugs across its releases.")] = False,
    public: Annotated[bool, typer.Option("--public", help="Let anyone read.")] = False,
) -> None:
    """Serve the pages and the API, and keep running what is due. Without REDIS_URL, on this machine."""
    open_database()
    from django.conf import settings

    from tracker.actions.people import first_maintainer, sign_in_path
    from tracker.cli.narration import Narrator
    from tracker.service.serving import serving

    settings.PUBLIC = public
    narrator = Narrator()
    small_cache = demo and "ALLCLOSE_CACHE_GB" not in os.environ
    with suppress(KeyboardInterrupt), serving(host, port, DEMO_CACHE_BYTES if small_cache else None) as url:
        say(f"Sign in (the link works once): {settings.SITE_URL or url}{sign_in_path(first_maintainer())}")
        say("Ctrl-C stops Allclose.")
        if demo:
            from tracker.demo.setup import set_up_demo

            say(f"The demo is the project {set_up_demo()}. Its results appear as they arrive.")
        while True:
            time.sleep(0.5)
            narrator.tell()


@app.command()
def sign_in(
    name: Annotated[str | None, typer.Argument(help="By default, the first maintainer.")] = None,
    port: int = DEFAULT_PORT,
) -> None:
    """Print a new one-time sign-in link."""
    open_database()
    from django.conf import settings

    from tracker.actions.people import find_person, first_maintainer, sign_in_path

    person = find_person(name) if name else first_maintainer()
    say((settings.SITE_URL or f"http://127.0.0.1:{port}") + sign_in_path(person))


@app.command()
def verify(
    project_name: ProjectName,
    revision: Annotated[list[str] | None, typer.Option(metavar="REV", help="Just run once here. Repeatable.")] = None,
    env: Annotated[list[str] | None, typer.Option(metavar="NAME", help="With --revision: only here.")] = None,
    issue: Annotated[list[int] | None, typer.Option(metavar="N", help="With --revision: only its cases.")] = None,
) -> None:
    """Fetch revisions, then run and decide until nothing more is due."""
    if (env or issue) and not revision:
        raise UserError("--env and --issue go with --revision.")
    project = open_project(project_name)
    from tracker.actions.issues import find_issue
    from tracker.actions.projects import find_environment
    from tracker.cli.narration import Narrator
    from tracker.models import Run
    from tracker.revisions.sync import find_revision
    from tracker.service import verifying

    narrator = Narrator(project)
    if not revision:
        verifying.verify(project, narrator.tell)
        print_issues(project)
        return
    revisions = list(dict.fromkeys(find_revision(project, name) for name in revision))
    environments = [find_environment(project, name) for name in env or []] or project.environments.all()
    active = [environment for environment in environments if not environment.retired]
    issues = [find_issue(project, number).pk for number in issue or []]
    jobs = verifying.verify_revisions(project, revisions, active, issues, narrator.tell)
    if not jobs:
        say("Nothing to run: no case has an approved reproducer and a place to run.")
        return
    runs = Run.objects.filter(environment__project=project, job_number__range=(jobs[0], jobs[-1]))
    for each in revisions:
        outcomes = Counter(runs.filter(revision=each).values_list("outcome", flat=True))
        tally = ", ".join(f"{times:,} {outcome}" for outcome, times in outcomes.most_common())
        say(f"{each}: {count(outcomes.total(), 'run')}: {tally}")
