from dataclasses import replace
from typing import get_args

from django import forms
from django.http import HttpRequest

from tracker.actions.importing import case_name
from tracker.reports import Failure, Kind
from tracker.web.forms.cases import code_box
from tracker.web.inputs import valid

FIGURES = ("mismatch_percent", "max_abs_diff", "max_rel_diff", "rtol", "atol")


class Figure(forms.CharField):
    """Unlike a FloatField it takes inf and nan, as logs print them."""

    def clean(self, value: str | None) -> float | None:
        try:
            number = float(value) if value and value.strip() else None
        except ValueError:
            raise forms.ValidationError("Enter a number.") from None
        if number is not None and number < 0:
            raise forms.ValidationError("It cannot be negative.")
        return number


class CorrectionForm(forms.Form):
    """One failure as it was read, for a person to put right."""

    keep = forms.BooleanField(required=False)
    test = forms.CharField(label="Name", max_length=500)
    kind = forms.ChoiceField(choices=[(kind, kind) for kind in get_args(Kind)])
    mismatch_percent = Figure(label="Mismatch %", required=False)
    max_abs_diff = Figure(label="Max abs diff", required=False)
    max_rel_diff = Figure(label="Max rel diff", required=False)
    rtol = Figure(label="rtol", required=False)
    atol = Figure(label="atol", required=False)
    command = forms.CharField(label="Command that reproduces it", required=False)
    file = forms.FileField(label="Or a script, a model, or a zip of ONNX test data", required=False)
    approve = forms.BooleanField(label="I have read this code: let it run", required=False)

    def __init__(self, failure: Failure, index: int, request: HttpRequest | None, follows_upstream: bool) -> None:
        self.failure = failure
        initial = {name: _text(getattr(failure, name)) for name in ("kind", "command", *FIGURES)}
        initial |= {"test": case_name(failure), "keep": "on"}
        data, files = (request.POST, request.FILES) if request else (None, None)
        super().__init__(data, files, prefix=f"case{index}", initial=initial, use_required_attribute=False)
        # Tall enough to show all that a maintainer would approve.
        self.fields["command"].widget = code_box(sum(1 + len(line) // 80 for line in initial["command"].split("\n")))
        if follows_upstream:  # each sync reads the thread again, and would bring back what was changed here
            for name in ("keep", "test", "kind", *FIGURES):
                self.fields[name].disabled = True

    def figures(self) -> list[forms.BoundField]:
        return [self[name] for name in FIGURES]

    def corrected(self) -> Failure:
        given = valid(self)
        changes = {name: given[name] for name in ("test", "kind", *FIGURES)}
        return replace(self.failure, **changes, command=given["command"] or None)


def _text(value: object) -> str:
    return "" if value is None else str(value)
