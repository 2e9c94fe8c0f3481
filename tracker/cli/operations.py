"""`backup`, `restore`, `prune` and `doctor`: looking after an installation."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tracker.base.errors import UserError
from tracker.base.text import count
from tracker.cli.console import AsJson, print_json, say
from tracker.ops.startup import open_database, start_django

if TYPE_CHECKING:
    from tracker.ops.backup.archive import Manifest

app = typer.Typer()

Archive = Annotated[Path, typer.Argument(metavar="FILE", show_default=False)]


@app.command("backup")
def make_backup(
    file: Archive,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier backup.")] = False,
    skip_lost: Annotated[
        bool, typer.Option("--skip-lost", help="Go on if a stored file is missing or damaged.")
    ] = False,
) -> None:
    """Write everything, reproducers included, to one file. A server may be running."""
    start_django()
    from rich.filesize import decimal

    from tracker.ops.backup import back_up

    manifest = back_up(file, overwrite, skip_lost)
    size = decimal(file.stat().st_size)
    say(f"Saved {_contents(manifest)} in {file} ({size}). It holds secrets, so keep it private.")
    _tell_of_lost_files(manifest)


@app.command()
def restore(file: Archive) -> None:
    """Fill an empty database, SQLite or PostgreSQL, from a backup of either."""
    start_django()
    from tracker.ops import backup

    manifest, changed_values = backup.restore(file)
    say(f"Restored {_contents(manifest)}, as of {manifest.made_at:%Y-%m-%d %H:%M:%S} UTC.")
    if changed_values:
        say(f"PostgreSQL holds no NUL or lone surrogate, so they were replaced in {count(changed_values, 'value')}.")
    _tell_of_lost_files(manifest)


def _contents(manifest: "Manifest") -> str:
    return count(manifest.rows, "row") + (f" and {count(len(manifest.files), 'large file')}" if manifest.files else "")


def _tell_of_lost_files(manifest: "Manifest") -> None:
    for digest in manifest.lost_files:
        say(f"It lacks the file {digest}, which was missing or damaged.")


@app.command()
def prune(
    days: Annotated[int, typer.Option(min=1, max=36500, help="Keep everything that is younger.", show_default=False)],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count.")] = False,
) -> None:
    """Drop unused files, and old logs that no decision rests on. The scheduler does so by ALLCLOSE_KEEP_DAYS."""
    open_database()
    from rich.filesize import decimal

    from tracker.ops import retention

    runs, builds, uploads, checks = retention.prune(days, dry_run=dry_run)
    verb = "Would prune" if dry_run else "Pruned"
    say(f"{verb} the logs of {count(runs, 'run')}, {count(builds, 'build')} and {count(uploads, 'upload')}.")
    if checks:
        say(f"{verb} {count(checks, 'old check')}.")
    if sizes := retention.tidy_store(dry_run=dry_run):
        say(f"{verb} {count(len(sizes), 'large file')} that nothing uses ({decimal(sum(sizes))}).")


@app.command()
def doctor(
    as_json: AsJson = False,
    read_store: Annotated[bool, typer.Option("--read-store", help="Read every stored file, not just 5 GB.")] = False,
) -> None:
    """Check the database, store, broker, scheduler, runners, backends and GitHub, and say how to mend them."""
    start_django()
    from tracker.ops.doctor import examine
    from tracker.ops.doctor.findings import Level

    findings = []
    for finding in examine(read_store):
        findings.append(finding)
        if not as_json:
            say(f"{finding.level:<9} {finding.subject}: {finding.text}")
            if finding.remedy:
                say(f"{'':<9} {finding.remedy}")
    if as_json:
        print_json({"findings": [finding._asdict() for finding in findings]})
    if broken := [finding.subject for finding in findings if finding.level is Level.BROKEN]:
        raise UserError(f"Broken: {', '.join(dict.fromkeys(broken))}.")
