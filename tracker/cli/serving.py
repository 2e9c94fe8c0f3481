"""Commands that run until they are stopped, and the way in."""

import os
from contextlib import suppress
from typing import Annotated

import typer

from tracker.cli.console import say
from tracker.errors import UserError
from tracker.home import open_database

app = typer.Typer()

DEFAULT_PORT = 8000
DEMO_CACHE_BYTES = 500 * 2**20
DATABASE_WAIT_SECONDS = 60  # after a power cut, PostgreSQL may come up last


@app.command()
def serve(
    port: int = DEFAULT_PORT,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    demo: Annotated[bool, typer.Option("--demo", help="Track real ONNX Runtime bugs across its releases.")] = False,
    public: Annotated[bool, typer.Option("--public", help="Let anyone read.")] = False,
    scheduler: Annotated[bool, typer.Option(help="Turn it off when `allclose scheduler` runs beside.")] = True,
    processes: Annotated[int, typer.Option(min=1, max=64, help="That answer requests; each can use a core.")] = 1,
) -> None:
    """Serve the pages and the API, and keep running what is due. Without REDIS_URL, on this machine."""
    open_database(DATABASE_WAIT_SECONDS)
    from django.conf import settings

    from tracker.actions.people import first_maintainer, sign_in_path
    from tracker.service.http import http_server
    from tracker.service.serving import serving
    from tracker.service.warming import warm_up

    if not scheduler and not settings.REDIS_URL:
        raise UserError("Without REDIS_URL the scheduler must run in the server's own process.")
    settings.PUBLIC = public
    warm_up()
    cache_bytes = DEMO_CACHE_BYTES if demo and "ALLCLOSE_CACHE_GB" not in os.environ else None
    server = serving(host, port, cache_bytes, processes) if scheduler else http_server(host, port, processes=processes)
    with suppress(KeyboardInterrupt), server as url:
        if demo:
            from tracker.demo.setup import set_up_demo

            say(f"The demo is the project {set_up_demo()}. Its results appear as they arrive.")
        say(f"Sign in (the link works once): {settings.SITE_URL or url}{sign_in_path(first_maintainer())}")
        say("Ctrl-C stops Allclose.")
        _narrate_until_stopped()


@app.command("scheduler")
def run_scheduler() -> None:
    """Poll, plan, decide and write upstream, beside `serve --no-scheduler`."""
    open_database(DATABASE_WAIT_SECONDS)
    from django.conf import settings

    from tracker.service.serving import scheduling

    if not settings.REDIS_URL:
        raise UserError("A scheduler of its own needs REDIS_URL. Without it, `allclose serve` does all.")
    with suppress(KeyboardInterrupt), scheduling():
        _narrate_until_stopped()


def _narrate_until_stopped() -> None:
    from tracker.cli.narration import SECONDS_BETWEEN_LOOKS, Narrator
    from tracker.scheduling.loop import Loop

    # Here in the main thread, which Ctrl-C interrupts.
    Loop("progress report", Narrator().tell, SECONDS_BETWEEN_LOOKS).run()


@app.command()
def sign_in(
    name: Annotated[str | None, typer.Argument(help="By default, the first maintainer.")] = None,
    port: int = DEFAULT_PORT,
) -> None:
    """Print a one-time sign-in link. That person's older links end."""
    open_database()
    from django.conf import settings

    from tracker.actions.people import find_person, first_maintainer, sign_in_path

    person = find_person(name) if name else first_maintainer()
    say((settings.SITE_URL or f"http://127.0.0.1:{port}") + sign_in_path(person))
