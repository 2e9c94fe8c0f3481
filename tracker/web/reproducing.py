"""A reproducer as something to read, to download and to run by hand."""

import re
import shlex

from tracker.models import Blob, Project, Reproducer, Run
from tracker.text import without_credentials
from workers.protocol import ReproducerKind

SUFFIXES = {ReproducerKind.ONNX: ".zip", ReproducerKind.SCRIPT: ".py", ReproducerKind.COMMAND: ".sh"}


def content_of(reproducer: Reproducer) -> bytes:
    return bytes(Blob.objects.get(pk=reproducer.blob_id).content)


def code_of(reproducer: Reproducer | None) -> str:
    """With the characters that could hide code from its reader made visible."""
    if reproducer is None or reproducer.kind == ReproducerKind.ONNX:
        return ""
    code = reproducer.command or content_of(reproducer).decode(errors="replace").replace("\r\n", "\n")
    return "".join(each if each.isprintable() or each in "\n\t" else f"<U+{ord(each):04X}>" for each in code)


def file_name(case_name: str, reproducer: Reproducer) -> str:
    stem = re.sub(r"[^A-Za-z0-9]+", "_", case_name).strip("_")[:60]
    return f"repro_{stem}{SUFFIXES[ReproducerKind(reproducer.kind)]}"


def verify_command(run: Run) -> str:
    issue = run.case.issue
    where = ["--revision", run.revision.name, "--env", run.environment.name, "--issue", str(issue.number)]
    return shlex.join(["allclose", "verify", issue.project.name, *where])


def by_hand(run: Run, with_secrets: bool) -> str:
    """Shell lines, for the folder that the reproducer was downloaded to."""
    assert run.reproducer is not None
    project, revision = run.case.issue.project, shlex.quote(run.revision.name)
    lines = [f'export ALLCLOSE_SEED={run.seed} ALLCLOSE_REVISION={revision} ALLCLOSE_PREFIX="$PWD/prefix"']
    name = file_name(run.case.name, run.reproducer)
    if project.kind == Project.Kind.PYPI:
        lines.append(shlex.join(["pip", "install", f"{project.location}=={run.revision.name}"]))
    else:
        lines.append(f"git clone {shlex.quote(without_credentials(project.location))} checkout && cd checkout")
        lines += [shlex.join(["git", "fetch", "origin", run.revision.ref])] if run.revision.ref else []
        lines.append(f"git checkout {revision}")
        name = f"../{name}"
    if with_secrets:
        lines += [f"export {key}={_expandable(value)}" for key, value in run.environment.variables.items()]
        lines += [f"({project.build_command}\n)" if "\n" in project.build_command else project.build_command]
    elif run.environment.variables or project.build_command:
        lines.append("# Ask a maintainer for the build command and the environment's variables.")
    launch = {
        ReproducerKind.COMMAND: f"sh {name}",
        ReproducerKind.SCRIPT: f"python {name}",
        ReproducerKind.ONNX: f"unzip {name} -d case  # run case/model.onnx on the inputs in case/test_data_set_*",
    }
    return "\n".join(filter(None, [*lines, launch[ReproducerKind(run.reproducer.kind)]]))


def _expandable(value: str) -> str:
    """Quoted so that $NAME is expanded, as the runner does, and nothing else is."""
    return '"' + re.sub(r'\$\$|["`\\]|\$(?![\w{])', lambda match: "\\" + match[0][0], value) + '"'
