from typing import Any

from django import forms
from django.core.files.uploadedfile import UploadedFile

from tracker.actions import reproducers
from tracker.actions.cases import CaseOptions
from tracker.errors import UserError
from tracker.models import Project
from tracker.revisions.sync import find_revision
from tracker.web.inputs import RemembersInitial

LARGEST_UPLOAD = 512 * 2**20
SOURCES = ("command", "script", "file", "conformance")


def code_box(rows: int) -> forms.Textarea:
    return forms.Textarea({"rows": rows, "class": "code", "spellcheck": "false"})


def read_upload(upload: "UploadedFile[bytes]") -> bytes:
    if (upload.size or 0) > LARGEST_UPLOAD:
        raise UserError(f"{upload.name} has more than {LARGEST_UPLOAD // 2**20} MB. Add it with the command line.")
    content: bytes = upload.read()
    return content


def draft_from_upload(upload: "UploadedFile[bytes]") -> reproducers.Draft:
    content = read_upload(upload)
    if content.startswith(b"PK") or (upload.name or "").endswith((".zip", ".onnx")):
        return reproducers.from_onnx(content)
    return reproducers.from_script(content)


class CaseForm(RemembersInitial, forms.Form):
    command = forms.CharField(
        required=False, widget=code_box(2), help_text="A shell line. It starts in the revision's checkout."
    )
    script = forms.CharField(label="Python script", required=False, strip=False, widget=code_box(8))
    file = forms.FileField(
        required=False,
        help_text="A Python script, a zip of ONNX test data, or a bare model.",
    )
    conformance = forms.CharField(label="ONNX conformance test", required=False, help_text="Such as test_relu.")
    known_bad = forms.CharField(label="Known to fail at", required=False, help_text="A commit, tag or release.")
    timeout = forms.FloatField(label="Time-out in seconds", required=False)
    expect = forms.CharField(
        label="Expected pattern", required=False, help_text="A regular expression that the output of a pass holds."
    )

    def sources(self) -> list[forms.BoundField]:
        return [self[name] for name in SOURCES]

    def settings(self) -> list[forms.BoundField]:
        return [field for field in self if field.name not in (*SOURCES, "name")]

    def draft(self, project: Project) -> reproducers.Draft | None:
        given = {name: value for name, value in self.changes().items() if name in SOURCES and value}
        if len(given) > 1:
            raise UserError("Give one reproducer: a command, a script, a file or a conformance test.")
        match given:
            case {"command": command}:
                return reproducers.from_command(command)
            case {"script": script}:
                return reproducers.from_script(script.encode())
            case {"file": upload}:
                return draft_from_upload(upload)
            case {"conformance": name}:
                return reproducers.from_conformance(reproducers.conformance_suite(project), name)
        return None

    def options(self, project: Project) -> CaseOptions:
        changes = self.changes()
        options: dict[str, Any] = {name: changes.get(name) for name in ("rtol", "atol", "timeout", "expect")}
        known_bad = changes.get("known_bad")
        return CaseOptions(**options, known_bad=find_revision(project, known_bad) if known_bad else None)


class NewCaseForm(CaseForm):
    """Only a new case takes a tolerance here: changing one takes a reason."""

    name = forms.CharField(max_length=500)
    rtol = forms.FloatField(label="rtol", required=False)
    atol = forms.FloatField(label="atol", required=False)


class ToleranceForm(forms.Form):
    rtol = forms.FloatField(label="rtol")
    atol = forms.FloatField(label="atol")
    reason = forms.CharField(max_length=2000)
