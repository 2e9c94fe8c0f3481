"""The forms that add and change a case, and change its tolerance."""

from typing import Any

from django import forms

from tracker.base.criteria import parse_criteria, written_outputs
from tracker.base.errors import UserError
from tracker.issues import reproducers
from tracker.issues.cases import CaseOptions
from tracker.issues.model_setup import setup_from_uploads
from tracker.jobs.revisions import find_revision
from tracker.models import Case, Project
from tracker.models.cases import DEFAULT_TIMEOUT
from tracker.policy.tolerance import Tolerance
from tracker.web.forms import ABOUT_FILES, FilesField, RemembersInitial, code_box, valid
from workers.protocol import Criteria, ReproducerKind

SOURCES = ("command", "script", "file", "conformance")
SETUP = ("against", "reference", "inputs", "shapes")
CRITERIA = ("min_cosine", "min_snr", "mask", "outputs")


class CaseForm(RemembersInitial, forms.Form):
    command = forms.CharField(
        required=False, widget=code_box(2), help_text="A shell line. It starts in the revision's checkout."
    )
    script = forms.CharField(label="Python script", required=False, strip=False, widget=code_box(8))
    file = FilesField(label="Files", required=False, help_text=ABOUT_FILES)
    conformance = forms.CharField(label="ONNX conformance test", required=False, help_text="Such as test_relu.")
    against = forms.CharField(
        label="Compare with",
        required=False,
        help_text="reference, unoptimized, backend:NAME[:DEVICE] or revision:REV. It replaces any expected outputs.",
    )
    reference = FilesField(
        label="Or with another model", required=False, help_text="Such as its float32 original, with any external data."
    )
    inputs = FilesField(required=False, help_text="A .npz file, or .npy files that are named for their inputs.")
    shapes = forms.CharField(
        label="Or shapes of random inputs",
        required=False,
        help_text="Such as input_ids=1x128, or batch=1 sequence=128.",
    )
    known_bad = forms.CharField(label="Known to fail at", required=False, help_text="A commit, tag or release.")
    timeout = forms.FloatField(
        label="Time-out in seconds", required=False, help_text=f"Empty means {DEFAULT_TIMEOUT:g}."
    )
    expect = forms.CharField(
        label="Expected pattern", required=False, help_text="A regular expression that the output of a pass holds."
    )

    def sources(self) -> list[forms.BoundField]:
        return [self[name] for name in SOURCES]

    def of_a_model(self) -> list[forms.BoundField]:
        return [self[name] for name in (*SETUP, *CRITERIA) if name in self.fields]

    def settings(self) -> list[forms.BoundField]:
        return [field for field in self if field.name not in (*SOURCES, *SETUP, *CRITERIA, "name")]

    def new_reproducer(self, project: Project) -> reproducers.NewReproducer | None:
        changed = {name: value for name, value in self.changes().items() if name in SOURCES}
        given = {name: value for name, value in changed.items() if value}
        if changed and not given:
            raise UserError(f"The {next(iter(changed))} is empty. Give another reproducer, or waive the case.")
        if len(given) > 1:
            raise UserError("Give one reproducer: a command, a script, a file or a conformance test.")
        against, reference, inputs, shapes = (self.cleaned_data[name] for name in SETUP)
        setup = setup_from_uploads(project, against, reference, inputs, shapes.split())
        if setup.is_given and "file" not in given:
            raise UserError("A reference, inputs and shapes go with a model. Choose its file too, under Files.")
        match given:
            case {"command": command}:
                return reproducers.from_command(command)
            case {"script": script}:
                return reproducers.from_script(script.encode())
            case {"file": files}:
                return reproducers.from_files(files, setup)
            case {"conformance": name}:
                return reproducers.from_conformance(reproducers.conformance_suite(project), name)
        return None

    def options(self, project: Project) -> CaseOptions:
        changes = self.changes()
        options: dict[str, Any] = {name: changes.get(name) for name in ("rtol", "atol", "timeout", "expect")}
        if changes.get("timeout", DEFAULT_TIMEOUT) is None:
            options["timeout"] = DEFAULT_TIMEOUT
        known_bad = changes.get("known_bad")
        revision = find_revision(project, known_bad) if known_bad else None
        return CaseOptions(**options, known_bad=revision, clear_known_bad=known_bad == "", criteria=self.criteria())

    def criteria(self) -> Criteria:
        """Only a new case takes a tolerance here: changing one takes a reason."""
        return Criteria()


class LimitsForm(forms.Form):
    rtol = forms.FloatField(label="rtol", required=False)
    atol = forms.FloatField(label="atol", required=False)
    min_cosine = forms.FloatField(
        label="Least cosine similarity",
        required=False,
        help_text="Such as 0.999. Leave rtol and atol empty to use it alone.",
    )
    min_snr = forms.FloatField(
        label="Least SNR in dB", required=False, help_text="Such as 40, which is an error of 1%."
    )
    mask = forms.CharField(required=False, help_text="An input whose zeros mark padding, such as attention_mask.")
    outputs = forms.CharField(
        label="Outputs' own tolerances",
        required=False,
        widget=code_box(2),
        help_text="One to a line, such as logits=rtol:0.01,atol:0.001,min-cosine:0.99.",
    )

    def criteria(self) -> Criteria:
        """With every field set, since the form shows them all."""
        given = valid(self)
        limits = {name: given.get(name) for name in ("rtol", "atol", "min_cosine", "min_snr")}
        outputs, mask = given.get("outputs", "").splitlines(), given.get("mask", "")
        return Criteria.model_validate(parse_criteria(**limits, tolerances=outputs, mask=mask).model_dump())


class NewCaseForm(LimitsForm, CaseForm):
    name = forms.CharField(max_length=500)

    field_order = ("rtol", "atol")


class ToleranceForm(LimitsForm):
    reason = forms.CharField(max_length=2000)

    def __init__(self, case: Case, posted: Any = None) -> None:
        rules = Tolerance.of(case).rules
        initial = rules.model_dump() | {"outputs": "\n".join(written_outputs(rules))}
        super().__init__(
            posted, initial=initial | ({"rtol": case.rtol, "atol": case.atol} if rules.elementwise else {})
        )
        if case.reproducer and case.reproducer.kind != ReproducerKind.ONNX:
            self.fields["rtol"].required = self.fields["atol"].required = True
            for name in CRITERIA:
                del self.fields[name]
