"""The checks of `allclose doctor`, in the order in which it makes them."""

from collections.abc import Iterator

from django.db import Error as DatabaseError

from tracker.ops.doctor import files, github, runners, server
from tracker.ops.doctor.findings import Finding, Level, quoted

NEED_THE_DATABASE = "store, projects, scheduler, runners, backends and GitHub"
CHECKS = (
    server.check_projects,
    server.check_scheduler,
    runners.check_runners,
    runners.check_confinement,
    runners.check_backends,
    github.check_github,
)


def examine(read_store: bool = False) -> Iterator[Finding]:
    yield (storage := server.check_database())
    yield server.check_broker()
    yield server.check_site()
    if storage.level is not Level.OK:
        yield Finding(Level.UNCHECKED, NEED_THE_DATABASE, "These need the database.")
        return
    try:
        yield from files.check_store(read_store)
        for check in CHECKS:
            yield from check()
    except DatabaseError as error:
        yield Finding(Level.BROKEN, "database", quoted(error), server.RESTORE)
