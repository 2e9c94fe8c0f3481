from collections.abc import Iterator

from django.db import Error as DatabaseError

from tracker.doctor import backends, broker, confinement, database, github, site, work
from tracker.doctor.findings import Finding, Level, quoted

NEED_THE_DATABASE = "projects, scheduler, runners, backends and GitHub"
CHECKS = (
    work.check_projects,
    work.check_scheduler,
    work.check_runners,
    confinement.check,
    backends.check,
    github.check,
)


def examine() -> Iterator[Finding]:
    yield (storage := database.check())
    yield broker.check()
    yield site.check()
    if storage.level is not Level.OK:
        yield Finding(Level.UNCHECKED, NEED_THE_DATABASE, "These need the database.")
        return
    try:
        for check in CHECKS:
            yield from check()
    except DatabaseError as error:
        yield Finding(Level.BROKEN, "database", quoted(error), database.RESTORE)
