"""A reproducer as something to read, to download and to run by hand."""

import re
import shlex

from django.http import Http404, HttpRequest, HttpResponse

from tracker.listing.downloads import download
from tracker.listing.redaction import Redactor, redactor_for
from tracker.models import Blob, Case, Project, Reproducer, Run
from tracker.text import without_credentials
from workers.protocol import ReproducerKind

SUFFIXES = {ReproducerKind.ONNX: ".zip", ReproducerKind.SCRIPT: ".py", ReproducerKind.COMMAND: ".sh"}


def content_for(request: HttpRequest, reproducer: Reproducer) -> bytes:
    """A maintainer gets exactly what would run, but for secrets, which read as their names."""
    content = bytes(Blob.objects.get(pk=reproducer.blob_id).content)
    if reproducer.kind == ReproducerKind.ONNX:
        return content
    code = redactor_for(request).text(content.decode(errors="surrogateescape"))
    return code.encode(errors="surrogateescape")


def code_for(request: HttpRequest, reproducer: Reproducer | None) -> str:
    """With the characters that could hide code from its reader made visible."""
    if reproducer is None or reproducer.kind == ReproducerKind.ONNX or not redactor_for(request).sees_logs:
        return ""
    code = content_for(request, reproducer).decode(errors="replace").replace("\r\n", "\n")
    return "".join(each if each.isprintable() or each in "\n\t" else f"<U+{ord(each):04X}>" for each in code)


def holds_a_secret(request: HttpRequest, reproducer: Reproducer | None) -> bool:
    if reproducer is None or reproducer.kind == ReproducerKind.ONNX or not redactor_for(request).hidden:
        return False
    return content_for(request, reproducer) != bytes(reproducer.blob.content)


def as_download(request: HttpRequest, case: Case, reproducer: Reproducer | None, prefix: str = "repro") -> HttpResponse:
    if reproducer is None:
        raise Http404
    return download(content_for(request, reproducer), _file_name(case, reproducer, redactor_for(request), prefix))


def _file_name(case: Case, reproducer: Reproducer, reader: Redactor, prefix: str = "repro") -> str:
    stem = re.sub(r"[^A-Za-z0-9]+", "_", reader.text(case.name)).strip("_")[:60]
    return f"{prefix}_{stem}{SUFFIXES[ReproducerKind(reproducer.kind)]}"


def verify_command(run: Run) -> str:
    issue = run.case.issue
    where = ["--revision", run.revision.name, "--env", run.environment.name, "--issue", str(issue.number)]
    seed = [] if run.seed is None else ["--seed", str(run.seed)]
    return shlex.join(["allclose", "verify", issue.project.name, *where, *seed])


def by_hand(run: Run, reader: Redactor) -> str:
    """Shell lines, for the folder that the reproducer was downloaded to."""
    assert run.reproducer is not None
    project, revision = run.case.issue.project, shlex.quote(run.revision.name)
    lines = [f'export ALLCLOSE_SEED={run.seed} ALLCLOSE_REVISION={revision} ALLCLOSE_PREFIX="$PWD/prefix"']
    name = _file_name(run.case, run.reproducer, reader)
    if project.kind == Project.Kind.PYPI:
        lines.append(shlex.join(["pip", "install", f"{project.location}=={run.revision.name}"]))
    else:
        lines.append(f"git clone {shlex.quote(without_credentials(reader.location(project)))} checkout && cd checkout")
        lines += [shlex.join(["git", "fetch", "origin", run.revision.ref])] if run.revision.ref else []
        lines.append(f"git checkout {revision}")
        if run.crossed and run.tests_from:
            lines.append(shlex.join(["git", "restore", f"--source={run.tests_from.name}", "--", *run.changed_tests]))
        name = f"../{name}"
    if reader.is_maintainer:
        lines += [f"# Export the secret {key} yourself." for key in run.environment.secrets]
        lines += [f"export {key}={_expandable(reader.text(value))}" for key, value in run.environment.variables.items()]
        if project.build_command:
            lines.append(f'mkdir -p "$ALLCLOSE_PREFIX" && sh -c {shlex.quote(reader.text(project.build_command))}')
    elif run.environment.variables or run.environment.secrets or project.build_command:
        lines.append("# Ask a maintainer for the build command and the environment's variables.")
    launch = {
        ReproducerKind.COMMAND: f"sh {name}",
        ReproducerKind.SCRIPT: f"python {name}",
        ReproducerKind.ONNX: f"unzip {name} -d case\n# Run case/model.onnx on the tensors in case/test_data_set_*.",
    }
    return "\n".join([*lines, launch[ReproducerKind(run.reproducer.kind)]])


def _expandable(value: str) -> str:
    """Quoted so that $NAME is expanded, as the runner does, and nothing else is."""
    return '"' + re.sub(r'\$\$|["`\\]|\$(?![\w{])', lambda match: "\\" + match[0][0], value) + '"'
