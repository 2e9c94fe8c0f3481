"""Puts a comparison into JSON."""

from typing import TYPE_CHECKING, Any

from tracker.cli.diff.summary import diagnosis_of, why, worst_first
from workers.protocol import Figures

if TYPE_CHECKING:
    from tracker.cli.diff.comparison import Comparison, Fields


def as_json(comparison: "Comparison") -> dict[str, Any]:
    """First come the keys of `allclose compare`, for the worst output."""
    request, findings = comparison.request, comparison.findings
    ordered, first_bad, minimal = worst_first(comparison), findings.first_diverging, findings.minimal
    worst = ordered[0] if ordered else {}
    sides = {
        "subject": (request.model, comparison.subject),
        "reference": (request.reference_model or request.model, comparison.reference),
    }
    return {
        **_flat(worst),
        "outcome": comparison.outcome,
        **diagnosis_of(comparison),
        "reason": None if comparison.passes else why(worst) if worst else comparison.result["reason"],
        "first_bad": first_bad and {"node": first_bad.name, "op_type": first_bad.operator},
        "rounding": findings.rounding,
        "optimizer": findings.optimizer,
        "obstacle": findings.obstacle or None,
        "reduced": minimal and {"folder": str(request.reduce), "nodes": minimal.nodes, "operators": minimal.operators},
        "report": comparison.report and str(comparison.report),
        **{
            role: {"model": str(model), "runtime": request.shareable(side.description), "versions": side.versions}
            for role, (model, side) in sides.items()
        },
        "inputs": comparison.inputs,
        "outputs": [_flat(output) for output in ordered],
        "layers": [layer.model_dump() for layer in findings.layers],
    }


def _flat(output: "Fields") -> dict[str, Any]:
    diagnosis = output.get("diagnosis", {})
    always = dict.fromkeys(("name", "outcome", "dtype", "actual_shape", "expected_shape", "rtol", "atol"))
    return {
        **always,
        "worst": [],
        **{key: value for key, value in output.items() if key not in ("figures", "picture")},
        **Figures(**output.get("figures") or {}).model_dump(),
        "diagnosis": diagnosis.get("label"),
        "diagnosis_text": diagnosis.get("evidence"),
    }
