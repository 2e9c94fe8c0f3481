"""A run's page, its forms, and the shell lines that repeat it. Those lines hold no secret and no token."""

import base64
import json
import re
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from django.conf import settings
from django.db import connection
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import render
from django.urls import reverse

from tracker.base.text import without_credentials
from tracker.issues import cases
from tracker.models import Project, Reproducer, Run
from tracker.policy.types import Status
from tracker.review.findings import Finding, findings_about, shown_diagnosis
from tracker.security.redaction import Redactor, redactor_for
from tracker.web.charts.diagnosis import pictures_of
from tracker.web.charts.layers import depth_figure, table_of
from tracker.web.forms import actor_of, posted
from tracker.web.tags import redact
from tracker.web.views.reproducers import as_download, content_for
from workers.builds.crossing import is_shared
from workers.harness.verdict.conclusion import FINISHED
from workers.protocol import (
    ADDED_PREFIX,
    MOST_CHANGED_TESTS,
    ONNX_ATOL,
    ONNX_RTOL,
    OPTION_PREFIX,
    ORIGIN_PREFIX,
    SUFFIXES,
    VARIABLE_REFERENCE,
    Layer,
    Outcome,
    ReproducerKind,
)
from workers.shared.variables import ALWAYS, INSTALLERS, SHOW_FAILURES, TOOLCHAIN

LARGEST_INLINE = 64 * 1024  # a larger reproducer is fetched from the API
ADDED_PIN = re.compile(ADDED_PREFIX + r"([a-z0-9][a-z0-9-]*==[0-9][\w.+!]*)", re.ASCII)
SHOWN_OF_A_LAYER = ("node", "op_type", "dtype", "note")
VARIABLE = re.compile(r"\$\{?(\w+)")


def show(request: HttpRequest, run: Run) -> HttpResponse:
    findings = findings_about(run)
    diagnosis = shown_diagnosis(run, [finding.experiment for finding in findings])
    context = {
        "run": run,
        "case": run.case,
        "issue": run.case.issue,
        "log": redactor_for(request).log(run),
        "fingerprint": list(run.fingerprint.items()),
        "findings": findings,
        "is_overruled": diagnosis.label != run.diagnosis,
        "layers": _layers(findings[-1], redactor_for(request)) if findings else None,
        "pictures": pictures_of(run.outputs),
        "repeat": _ways_to_repeat(request, run) if run.reproducer and redactor_for(request).sees_logs else None,
        "fails_differently": run.may_be_the_bug
        and run.case.statuses.filter(run=run, status=Status.FAILING_DIFFERENTLY).exists(),
    }
    return render(request, "run.html", context)


def _layers(finding: Finding, reader: Redactor) -> dict[str, object] | None:
    """The nodes spell out the model, so they are for those who may download it."""
    if not reader.sees_logs or not (found := finding.layers):
        return None

    def redacted(layer: Layer) -> Layer:
        return layer.model_copy(update={name: redact(getattr(layer, name), reader) for name in SHOWN_OF_A_LAYER})

    layers, first_bad = list(map(redacted, found)), finding.found.first_bad and redacted(finding.found.first_bad)
    return {"count": len(layers), "figure": depth_figure(layers, first_bad), "rows": table_of(layers, first_bad)}


def reproducer(request: HttpRequest, run: Run) -> HttpResponseBase:
    """The one that this run used, which the case may no longer have."""
    return as_download(request, run.case, run.reproducer)


def void(request: HttpRequest, run: Run) -> str:
    cases.void_run(run, posted(request, "reason"), actor_of(request), voided=not posted(request, "undo"))
    return "The run counts for nothing now." if run.voided else "The run counts again."


def accept(request: HttpRequest, run: Run) -> str:
    cases.accept_failure(run, actor_of(request))
    return "Accepted as the bug."


# Repeating a run


def _ways_to_repeat(request: HttpRequest, run: Run) -> dict[str, object]:
    reader, obstacle = redactor_for(request), _why_not_by_hand(run)
    return {
        "with_allclose": _with_allclose(run, reader),
        "by_hand": "" if obstacle else _by_hand(request, run),
        "needs_token": _needs_token(run),
        "obstacle": obstacle,
        "lacks_settings": _lacks_settings(run, reader),
    }


def _with_allclose(run: Run, reader: Redactor) -> str:
    """Where all state is in one folder, a maintainer's line names it and the program, so that any shell will do."""
    words = ["run", "repeat", run.case.issue.project.name, str(run.pk)]
    if not (reader.is_maintainer and connection.vendor == "sqlite"):
        return _line("allclose", *words)
    program = shutil.which("allclose", path=Path(sys.executable).parent) or "allclose"
    return f"{_assigned({'ALLCLOSE_HOME': settings.HOME})} {_line(program, *words)}"


def _why_not_by_hand(run: Run) -> str:
    if run.crossed and not 0 < len(run.changed_tests) < MOST_CHANGED_TESTS:
        return "Not all the tests that it took from the other commit are on record."
    if run.crossed and (shared := next(filter(is_shared, run.changed_tests), None)):
        return f"It took only the tests' part of {shared} from the other commit."
    return ""


def _lacks_settings(run: Run, reader: Redactor) -> bool:
    has_some = run.environment.variables or run.environment.secrets or run.case.issue.project.build_command
    return bool(has_some) and not reader.is_maintainer


def _needs_token(run: Run) -> bool:
    is_open = settings.PUBLIC and run.case.issue.project.public_logs
    reproducer = run.reproducer
    assert reproducer is not None
    is_script_with_files = reproducer.kind != ReproducerKind.ONNX and reproducer.attachments.exists()
    return is_script_with_files or (_is_large(reproducer) and not is_open)


def _is_large(reproducer: Reproducer) -> bool:
    """A model's large files lie outside its bundle, and its download holds them all."""
    is_model = reproducer.kind == ReproducerKind.ONNX
    return reproducer.size > LARGEST_INLINE or (is_model and reproducer.attachments.exists())


def _by_hand(request: HttpRequest, run: Run) -> str:
    """One subshell, in a new folder, so that it stops at the first fault and leaves the person's shell as it was."""
    assert run.reproducer is not None
    reader, project, kind = redactor_for(request), run.case.issue.project, ReproducerKind(run.reproducer.kind)
    site = settings.SITE_URL or request.build_absolute_uri("/").rstrip("/")
    file, is_large = f'"$top/repro{SUFFIXES[kind]}"', _is_large(run.reproducer)
    # Even the name of a setting is for maintainers only.
    variables = {name: reader.text(value) for name, value in run.environment.variables.items() if reader.is_maintainer}
    build = reader.text(project.build_command) if reader.is_maintainer else ""
    early = _needed_by_build(" ".join([build, *run.environment.build_variables.values()]), variables)
    backend = [run.environment.backend] if kind == ReproducerKind.ONNX else []
    lines = [
        "( set -e",
        f'top=$(mktemp -d "$PWD/run-{run.pk}.XXXX"); cd "$top"',
        f"curl -fsS -o harness.tar.gz {_quoted(site + reverse('harness'))}; tar xzmf harness.tar.gz",
        *([_fetch(run, f"{site}/api/v1/runs/{run.pk}/reproducer", file)] if is_large else []),
        *([] if backend else _fetch_attachments(run, site, reader)),
        *_set_up_shell(run, reader),
        *(_export(name, variables[name]) for name in variables if name in early),
        *(_install_release(run, reader) if project.kind == Project.Kind.PYPI else _build_commit(run, reader, build)),
        f"export {_assigned(ALWAYS | SHOW_FAILURES)}",
        *(_export(name, variables[name]) for name in variables if name not in early),
        *([] if project.kind == Project.Kind.PYPI else _add_to_commit(run)),
        *_export_terms(run, reader),
        *([] if is_large else _write_reproducer(request, run.reproducer, file)),
        f'"$ALLCLOSE_PYTHON" "$top/harness/launch.py" repeat {kind} {file} ' + _line(f"{run.case.timeout:g}", *backend),
        ")",
    ]
    return "\n".join(lines)


def _set_up_shell(run: Run, reader: Redactor) -> Iterator[str]:
    """It chooses the run's own interpreter, if this machine has it."""
    own = run.environment.python or ("" if settings.REDIS_URL else sys.executable)
    path = f'"$HOME"{_quoted(own[1:])}' if own.startswith("~/") else _quoted(reader.text(own))
    first = f"command -v {path} || " if own and reader.is_maintainer else ""
    yield f"ALLCLOSE_PYTHON=$({first}command -v python3)"
    yield 'export ALLCLOSE_PYTHON PATH="$top/bin:${ALLCLOSE_PYTHON%/*}:$PATH"'
    yield 'export ALLCLOSE_CHECKOUT="$top/checkout" ALLCLOSE_PREFIX="$top/prefix"'
    yield f"export {_assigned({'ALLCLOSE_REVISION': run.revision.name, 'ALLCLOSE_SEED': 0})}"
    for name in run.environment.secrets if reader.is_maintainer else ():
        yield f"[ -n \"${{{name}-}}\" ] || echo 'The run had the secret {name}. If it needs it, export it first.' >&2"


def _needed_by_build(build: str, variables: dict[str, str]) -> set[str]:
    """A build gets only the variables that it names, and those that installers and build tools read."""
    needed = {name for name in variables if INSTALLERS.fullmatch(name) or TOOLCHAIN.fullmatch(name)}
    needed.update(VARIABLE.findall(build))
    for name, value in reversed(variables.items()):
        needed.update(VARIABLE.findall(value) if name in needed else ())
    return needed


def _build_commit(run: Run, reader: Redactor, build: str) -> Iterator[str]:
    revision, location = run.revision, without_credentials(reader.location(run.case.issue.project))
    yield _line("git", "clone", "-q", "--no-checkout", "--", location, "checkout") + "; mkdir prefix; cd checkout"
    for each in (revision, *([run.tests_from] if run.crossed and run.tests_from else [])):
        if each.position is None:  # not every server hands out a commit by its id
            yield " || ".join(_line("git", "fetch", "-q", "origin", name) for name in (each.name, each.ref) if name)
    yield _line("git", "checkout", "-q", "--detach", revision.name)
    if run.crossed and run.tests_from:
        restore = ("git", "--literal-pathspecs", "restore", "--staged", "--worktree", f"--source={run.tests_from.name}")
        yield _line(*restore, "--", *map(reader.text, run.changed_tests))
    yield "git submodule -q update --init --recursive"
    if build and run.case.issue.project.incremental:
        yield 'export ALLCLOSE_BUILD_TREE="$ALLCLOSE_CHECKOUT"'
    elif "ALLCLOSE_BUILD_TREE" in build:
        yield 'export ALLCLOSE_BUILD_TREE="$top/tree"; cp -RP . "$ALLCLOSE_BUILD_TREE"'
    if build:
        exports = [_export(name, reader.text(value)) for name, value in run.environment.build_variables.items()]
        command = _line("sh", "-c", without_credentials(build)) + " </dev/null"
        yield f"({'; '.join([*exports, command])})" if exports else command


def _install_release(run: Run, reader: Redactor) -> Iterator[str]:
    """It installs the numpy and the onnx that the run had, since an old release may not import with today's."""
    assert run.reproducer is not None
    is_model, added = run.reproducer.kind == ReproducerKind.ONNX, _added(run)
    needs_onnx = run.environment.backend != "onnxruntime" if is_model else "onnx" in run.fingerprint
    names = [
        name for name in ("numpy", *(["onnx"] if needs_onnx else [])) if ADDED_PREFIX + name not in run.fingerprint
    ]
    versions = {name: run.fingerprint.get(name) for name in names}
    versions[run.case.issue.project.location] = run.revision.name
    wanted = _line("--only-binary", ":all:", *(f"{name}=={pin}" if pin else name for name, pin in versions.items()))
    yield "unset PYTHONPATH; mkdir checkout"
    yield 'if command -v uv >/dev/null; then uv venv -q --no-project --python "$ALLCLOSE_PYTHON" prefix'
    yield from _install_nightly(run, reader, "uv pip install -q --python prefix", "--index")
    yield from (f"  uv pip install -q --python prefix {each}" for each in filter(None, [wanted, added]))
    yield "else python -m venv prefix"
    yield from _install_nightly(run, reader, "prefix/bin/pip install -q", "--index-url")
    yield from (f"  prefix/bin/pip install -q {each}" for each in filter(None, [wanted, added]))
    yield "fi"
    yield 'ALLCLOSE_PYTHON="$top/prefix/bin/python"; PATH="$top/prefix/bin:$PATH"; cd checkout'


def _install_nightly(run: Run, reader: Redactor, install: str, as_index: str) -> Iterator[str]:
    """From its index or page, which serves nothing else. Whoever needs a login for it keeps that in .netrc."""
    project = run.case.issue.project
    if run.revision.is_nightly and project.nightly_index:
        index = reader.text(without_credentials(project.nightly_index))
        exactly = f"{project.location}==={run.revision.name}"  # and no variant of it, such as +cu126
        alone = f"{install} {_line('--only-binary', ':all:', '--no-deps', exactly)}"
        yield f"  {alone} {_line(as_index, index)} || {alone} {_line('--no-index', '--find-links', index)}"


def _add_to_commit(run: Run) -> Iterator[str]:
    """As on a runner, the packages lie outside the interpreter and come last on its path."""
    if added := _added(run):
        install = f'pip install -q --target "$ALLCLOSE_ADDED" {added}'
        yield 'export ALLCLOSE_ADDED="$top/added"'
        yield f'if command -v uv >/dev/null; then uv {install} --python "$ALLCLOSE_PYTHON"'
        yield f"else python -m {install}; fi"
        yield 'export PYTHONPATH="$top/harness/startup${PYTHONPATH:+:$PYTHONPATH}" PATH="$PATH:$ALLCLOSE_ADDED/bin"'


def _added(run: Run) -> str:
    """An installer's arguments for exactly the packages that were added to the run. Empty if there were none."""
    pins = [f"{name}=={version}" for name, version in run.fingerprint.items()]
    pins = [match[1] for pin in pins if (match := ADDED_PIN.fullmatch(pin))]
    return _line("--only-binary", ":all:", "--no-deps", *pins) if pins else ""


def _export_terms(run: Run, reader: Redactor) -> Iterator[str]:
    assert run.reproducer is not None
    rtol, atol = run.rtol, run.atol
    if run.reproducer.kind == ReproducerKind.ONNX:
        rtol, atol = ONNX_RTOL if rtol is None else rtol, ONNX_ATOL if atol is None else atol
    packages = [name.removeprefix(ORIGIN_PREFIX) for name in run.fingerprint if name.startswith(ORIGIN_PREFIX)]
    terms = {"SEED": run.seed or 0, "RTOL": rtol, "ATOL": atol, "DEVICE": run.environment.device}
    terms["PACKAGES"] = " ".join(packages)
    options = {
        name.removeprefix(OPTION_PREFIX): redact(value, reader)
        for name, value in run.fingerprint.items()
        if name.startswith(OPTION_PREFIX)
    }
    given = {"OPTIONS": options, "CRITERIA": run.criteria}
    terms |= {name: reader.text(json.dumps(value)) for name, value in given.items() if value}
    if run.basis and run.outcome == Outcome.PASS and (run.basis == FINISHED or (run.checks or {})["on_fallback"]):
        terms["EXCUSED"] = 1  # only the tracker knows that ending well is this script's check
    yield f"export {_assigned({f'ALLCLOSE_{name}': '' if value is None else value for name, value in terms.items()})}"


def _fetch_attachments(run: Run, site: str, reader: Redactor) -> Iterator[str]:
    """The harness copies them to the script's own folder, as it does on a runner."""
    assert run.reproducer is not None
    files = {}
    for attachment in run.reproducer.attachments.all():
        yield _fetch(run, f"{site}/api/v1/attachments/{attachment.pk}", f"file{attachment.pk}")
        files[reader.text(attachment.path)] = f"../file{attachment.pk}"
    if files:
        yield f"export {_assigned({'ALLCLOSE_FILES': json.dumps(files)})}"


def _fetch(run: Run, url: str, target: str) -> str:
    header = '-H "Authorization: Bearer ${ALLCLOSE_TOKEN:?Export an API token, from Settings.}" '
    return f"curl -fsS {header if _needs_token(run) else ''}-o {target} {_quoted(url)}"


def _write_reproducer(request: HttpRequest, reproducer: Reproducer, target: str) -> Iterator[str]:
    content = content_for(request, reproducer)
    text = content.decode(errors="surrogateescape")
    if reproducer.kind != ReproducerKind.ONNX:
        text = without_credentials(text)
        content = text.encode(errors="surrogateescape")
    # A terminal acts on tabs and control codes, and a page changes line ends.
    if text.replace("\n", "").isprintable() and "END" not in text.split("\n"):
        yield from (f"cat >{target} <<'END'", text.removesuffix("\n"), "END")
    else:
        yield from (f"base64 -d >{target} <<'END'", base64.encodebytes(content).decode().rstrip(), "END")


def _export(name: str, value: str) -> str:
    """$NAME is expanded, as the runner does, and nothing else is."""
    value, parts, done = without_credentials(value), [], 0
    for reference in VARIABLE_REFERENCE.finditer(value):
        named = reference[1] or reference[2]
        is_variable = named and named.isascii() and named.isidentifier()
        parts += [_quoted(value[done : reference.start()]) if done < reference.start() else ""]
        parts += [f'"${{{named}-}}"' if is_variable else "" if named else "'$'"]
        done = reference.end()
    return f"export {name}={''.join(parts)}{_quoted(value[done:]) if value[done:] else ''}"


def _assigned(values: Mapping[str, object]) -> str:
    return " ".join(f"{name}={_quoted(str(value))}" for name, value in values.items())


def _line(*words: str) -> str:
    return " ".join(map(_quoted, words))


def _quoted(word: str) -> str:
    """As one word, with no character that a terminal would act on."""

    def spelled(character: str) -> str:
        codes = "".join(f"\\{byte:03o}" for byte in character.encode(errors="replace"))
        return f"'\"$(printf '{codes}')\"'"

    return "".join(each if each.isprintable() or each == "\n" else spelled(each) for each in shlex.quote(word))
