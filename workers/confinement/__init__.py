"""Keeps what a runner starts for a user away from all that it was not given.

`launcher` is the way in. It draws a `view` of the files, which the guard has the kernel enforce with `namespaces`, or
where those are forbidden with `landlock`. Those two and this module load for every program, so they import little.
"""

READ, WRITE, HIDDEN = "read", "write", "hidden"
NAMESPACES, LANDLOCK = "namespaces", "landlock"

Rules = dict[str, str]  # by real path; the one nearest to a file decides, and with none it is hidden


def mode_of(path: str, rules: Rules) -> str | None:
    while path and path not in rules:
        path = path.rpartition("/")[0]
    return rules.get(path or "/")
