from typing import TYPE_CHECKING, Any

from django import forms

from tracker.actions.environments import parse_secrets, parse_variables
from tracker.models import Environment, Project
from tracker.web.forms.cases import code_box
from tracker.web.inputs import RemembersInitial

if TYPE_CHECKING:
    _ModelForm = forms.ModelForm[Any]
else:
    _ModelForm = forms.ModelForm

LABELS = {"mode": "Closing mode", "poll_seconds": "Seconds between polls", "onnx_version": "ONNX version"}
HELP = {
    "branch": "For git. By default, the repository's own.",
    "build_command": "For git. A shell line, run in each revision's checkout. It may install into $ALLCLOSE_PREFIX.",
    "since": "Nothing older is tried.",
    "onnx_version": "The onnx release that conformance cases come from.",
    "sweep_each_revision": "Runs ONNX's conformance suite on the newest revision, after all other work.",
    "github_repository": "OWNER/REPO",
    "mode": "What is sent to a linked upstream issue. The issue here closes in every mode.",
    "sync_label": "The repository's issues with this label are imported.",
    "webhook_url": "Slack-compatible. It is told of regressions and closes.",
    "test_paths": "Files that are test and not code, besides the usual ones. As in .gitignore: a ! takes one away.",
    "base_streak": "Passes in a row that a fix needs. A flaky case needs more.",
    "flake_seconds": "For more passes, to rule out that a fix left a rare flake.",
    "extra_run_minutes": "For each case's streaks, controls and bisection.",
    "builds_per_day": "For bisection, and for one commit's tests with another's code.",
    "backend": "onnxruntime, migraphx, tvm, reference, or a module of yours.",
    "python": "The interpreter on the runner. By default, the runner's own.",
    "variables": "One KEY=VALUE a line. Only maintainers see them.",
    "secrets": "One KEY=VALUE a line adds or changes one, and KEY= removes it. A value is never shown again.",
    "allowed_paths": "One a line, from / or ~/ on the runner. Confined code may write there, or with :ro only read.",
    "sandbox": "Empty is the default confinement, and none turns it off. Any other line wraps reproducers instead.",
    "public_logs": "Under serve --public, anyone may then read its logs, reports, reproducers and machines' details.",
    "retired": "Nothing runs here any more, and no case waits for it. Its history stays.",
}


class Lines(forms.CharField):
    widget = code_box(4)

    def prepare_value(self, value: object) -> object:
        if isinstance(value, dict):
            value = [f"{name}={setting}" for name, setting in value.items()]
        return "\n".join(value) if isinstance(value, list) else value

    def clean(self, value: str | None) -> list[str]:
        return [line.strip() for line in (value or "").split("\n") if line.strip()]


class NewProjectForm(RemembersInitial, _ModelForm):
    class Meta:
        model = Project
        fields = ["name", "kind", "location", "branch", "build_command", "since", "github_repository", "onnx_version"]
        labels = LABELS
        help_texts = HELP
        widgets = {"build_command": code_box(2)}


class ProjectForm(RemembersInitial, _ModelForm):
    SECTIONS = {
        "Source": ["location", "branch", "build_command", "since", "poll_seconds", "onnx_version"],
        "Sweeps": ["sweep_each_revision"],
        "Upstream and notices": ["github_repository", "mode", "sync_label", "webhook_url"],
        "The public": ["public_logs"],
        "Evidence": ["base_streak", "flake_seconds", "extra_run_minutes", "builds_per_day", "test_paths"],
    }

    test_paths = Lines(required=False, help_text=HELP["test_paths"])

    class Meta:
        model = Project
        fields = ["location", "branch", "build_command", "since", "poll_seconds", "onnx_version"]
        fields += ["github_repository", "mode", "sync_label", "webhook_url", "sweep_each_revision", "public_logs"]
        fields += ["base_streak", "flake_seconds", "extra_run_minutes", "builds_per_day", "test_paths"]
        labels = LABELS
        help_texts = HELP
        widgets = {"build_command": code_box(2)}

    def sections(self) -> dict[str, list[forms.BoundField]]:
        return {title: [self[name] for name in names] for title, names in self.SECTIONS.items()}


class EnvironmentForm(RemembersInitial, _ModelForm):
    variables = Lines(required=False, help_text=HELP["variables"], widget=code_box(3))
    secrets = Lines(required=False, help_text=HELP["secrets"], widget=code_box(2))  # not the model's, so never filled
    allowed_paths = Lines(required=False, help_text=HELP["allowed_paths"], widget=code_box(2))
    field_order = ["name", "backend", "device", "python", "variables", "secrets"]

    class Meta:
        model = Environment
        fields = ["name", "backend", "device", "python", "variables", "allowed_paths", "sandbox", "retired"]
        help_texts = HELP
        widgets = {"sandbox": code_box(2)}

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        secrets = self.fields["secrets"]
        secrets.show_hidden_initial = False
        secrets.widget.attrs["autocomplete"] = "off"
        if self.instance.secrets:
            secrets.help_text = f"It has {', '.join(self.instance.secrets)}. {HELP['secrets']}"

    def clean_variables(self) -> dict[str, str]:
        return parse_variables(self.cleaned_data["variables"])

    def clean_secrets(self) -> dict[str, str]:
        return parse_secrets(self.cleaned_data["secrets"])
