"""Puts a comparison into words, for the terminal and the report alike, and into JSON."""

import math
import os
import shutil
import sys
import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import typer

from tracker.base.criteria import written_outputs
from tracker.base.text import clean, count
from tracker.cli.console import plain
from tracker.policy.causes import label_for, replaces, sentence_for
from workers.harness.summary import (
    COSINE,
    NON_FINITE,
    ROUNDING,
    SNR,
    UNEXPLAINED,
    figure_text,
    unmet_text,
    worst_output,
)
from workers.machine.hardware import machine_fingerprint
from workers.protocol import FAILURES, Figures, Findings, Outcome

if TYPE_CHECKING:
    from tracker.cli.diff.comparison import Comparison, Fields

VERDICTS = {
    Outcome.PASS: "agrees with its reference",
    Outcome.MISMATCH: "differs from its reference",
    Outcome.SHAPE: "gives another shape or type than its reference",
    Outcome.CRASH: "crashes the runtime, though the reference runs",
    Outcome.TIMEOUT: "does not finish in time, though the reference does",
    Outcome.ERROR: "fails to run, though the reference runs",
    Outcome.UNSUPPORTED: "is not supported by the runtime, so nothing was compared",
    Outcome.INCONCLUSIVE: "draws random numbers, so its outputs cannot be compared",
}
MOST_OUTPUTS = 4  # on the terminal
LONGEST_NAME, LONGEST_REASON = 200, 600
SPARE_DECIBELS = 6  # a suggested limit allows twice the noise that was seen
LOUD_DECIBELS = 30  # noise of 3% of the signal
LABEL_WIDTH = 11
COLOURS = {"good": "green", "warn": "yellow", "bad": "red"}


class Fact(NamedTuple):
    label: str
    text: str


class Step(NamedTuple):
    purpose: str
    commands: list[str]


def headline(comparison: "Comparison") -> str:
    verdict = f"{comparison.request.model} {VERDICTS[comparison.outcome]}"
    if comparison.passes and comparison.findings.first_bad:
        return f"{verdict} on these inputs, but a node in it is wrong."
    if comparison.outcome == Outcome.INCONCLUSIVE and comparison.findings.first_bad:
        return f"{verdict}, but a node in it is wrong."
    return f"{verdict}, by rounding alone." if diagnosis_of(comparison)["diagnosis"] == ROUNDING else f"{verdict}."


def tone(comparison: "Comparison") -> str:
    if comparison.passes:
        return "warn" if comparison.findings.first_bad else "good"
    return "bad" if comparison.outcome in FAILURES else "warn"


def setup(comparison: "Comparison") -> list[Fact]:
    request = comparison.request
    return [
        Fact("Model", f"{request.model} on {request.shareable(comparison.subject.description)}"),
        Fact(
            "Reference",
            f"{request.reference_model or request.model} on {request.shareable(comparison.reference.description)}",
        ),
        Fact("Inputs", comparison.inputs),
    ]


def machine() -> Fact:
    """Without its name."""
    facts = machine_fingerprint()
    return Fact(
        "Machine", ", ".join(facts[name] for name in ("cpu", "gpu", "driver", "rocm", "system") if name in facts)
    )


def worst_first(comparison: "Comparison") -> list["Fields"]:
    outputs = comparison.outputs
    worst = next((each for each in outputs if each["outcome"] == Outcome.SHAPE), None) or worst_output(outputs)
    return sorted(outputs, key=lambda output: (output is not worst, output["outcome"] == Outcome.PASS))


def why(output: "Fields") -> str:
    """What an output was held to, and how it fared."""
    if output.get("expected_dtype"):
        return f"it is {output['dtype']}, not {output['expected_dtype']}"
    if output["outcome"] == Outcome.SHAPE:
        return f"its shape is {output['actual_shape'] or 'none'}, not {output['expected_shape'] or 'none'}"
    if output["outcome"] != Outcome.PASS:
        return unmet_text(output)
    if output["dtype"].startswith(("int", "uint", "bool", "string")):
        return "equal"
    limits = [f"within rtol {output['rtol']:.3g} and atol {output['atol']:.3g}"] * output.get("elementwise", True)
    for name, label in (("min_cosine", "cosine"), ("min_snr", "SNR")):
        limits += [] if output.get(name) is None else [f"{label} at least {figure_text(name, output[name])}"]
    return ", ".join(limits)


def measures(output: "Fields") -> str:
    figures, labels = output["figures"] or {}, {"max_abs_diff": "max diff", COSINE: "cosine", SNR: "SNR"}
    parts = [f"{labels[name]} {figure_text(name, figures[name])}" for name in labels if figures.get(name) is not None]
    if figures.get("max_abs_diff") == 0:  # which leaves out NaN and infinity
        parts = ["the finite values are equal" if figures["mismatched"] else "no difference at all"]
    if output.get("masked"):
        parts.append(f"without {count(output['masked'], 'element')} of padding")
    return ", ".join(parts)


def diagnosis_of(comparison: "Comparison") -> dict[str, str | None]:
    """As for a run: a cause that the layers show says more than the look of the tensors, which stays as the symptom."""
    seen = comparison.result.get("diagnosis") or {}
    symptom, cause = seen.get("label"), label_for(comparison.findings)
    if comparison.outcome in FAILURES and replaces(cause, comparison.outcome, symptom):
        return {"diagnosis": cause, "diagnosis_text": sentence_for(comparison.findings), "symptom": symptom}
    return {"diagnosis": symptom, "diagnosis_text": seen.get("evidence"), "symptom": symptom}


def causes(comparison: "Comparison") -> list[Fact]:
    findings, result, facts = comparison.findings, comparison.result, []
    if not comparison.outputs:
        facts.append(Fact("Reason", clean(result["reason"], LONGEST_REASON)))
    if comparison.outcome == Outcome.CRASH:  # its last words may be a failed assertion
        facts += [Fact("Log", _name(line)) for line in result["log"].strip().splitlines()[-1:]]
    facts += _layers(comparison)
    if findings.obstacle:
        facts.append(Fact("Note", f"The study of the layers is not complete: {findings.obstacle}."))
    if findings.optimizer and comparison.outcome in FAILURES:
        facts.append(Fact("Optimiser", "It passes with graph optimisations off."))
    if (seen := result.get("diagnosis")) and _adds_to(seen["label"], findings):
        facts.append(Fact("Symptom", f"{seen['label'].capitalize()}. {seen['evidence']}"))
    return facts


def _layers(comparison: "Comparison") -> Iterator[Fact]:
    findings = comparison.findings
    compared = f"{count(len(findings.layers), 'layer')} compared"
    if node := findings.first_diverging:
        place = f"node {node.index + 1:,} of {findings.nodes:,}"
        yield Fact("First bad", f"{_name(node.operator)} {_name(node.name)} ({place})")
        if findings.first_bad and findings.first_bad.note:
            yield Fact("", clean(findings.first_bad.note, LONGEST_REASON))
    elif findings.rounding:
        yield Fact("Layers", f"{compared}. None is to blame: rounding explains each one's own error.")
        if (snr := _least_snr(comparison)) < LOUD_DECIBELS and not comparison.passes:
            yield Fact("", f"Yet it adds up to {10 ** (-snr / 20):.0%} of the signal, so the types may be too narrow.")
    elif findings.layers:
        yield Fact("Layers", f"{compared}, and none could be blamed.")


def _adds_to(symptom: str, findings: Findings) -> bool:
    """Whether the look of the outputs is worth telling. The layers have the last word on what is rounding."""
    if findings.rounding:
        return symptom == NON_FINITE
    return not (findings.first_diverging and symptom in (ROUNDING, UNEXPLAINED))


def reduction(comparison: "Comparison") -> list[Fact]:
    folder, minimal = comparison.request.reduce, comparison.findings.minimal
    if not folder:
        return []
    if minimal:
        nodes = f"{count(minimal.nodes, 'node')} ({_name(', '.join(minimal.operators))})"
        return [Fact("Reduced", f"{folder}: a model of {nodes} that still fails, ready for a bug report")]
    reason = "nothing fails" if comparison.passes else "no part of the model was found that fails alone"
    reason = "the study is not complete" if comparison.findings.obstacle else reason
    return [Fact("Reduced", f"Nothing was written, since {reason}.")]


def next_steps(comparison: "Comparison") -> list[Step]:
    request, steps = comparison.request, []
    snr = _least_snr(comparison)
    if diagnosis_of(comparison)["diagnosis"] == ROUNDING and SPARE_DECIBELS < snr < math.inf:
        kept = {flag: request.case_flags[flag] for flag in ("--against", "--inputs", "--shape", "--mask")}
        flags = kept | {"--min-snr": math.floor(snr - SPARE_DECIBELS)}
        steps.append(Step("To accept this much noise", [request.diff_command(flags)]))
    elif comparison.findings.first_diverging and not (comparison.passes or request.reduce):
        steps.append(Step("To write a small case for a bug report", [f"{request.diff_command()} --reduce bug"]))
    if comparison.outcome != Outcome.INCONCLUSIVE:
        steps.append(Step("To track it from release to release", _tracking(comparison)))
    return steps


def _least_snr(comparison: "Comparison") -> float:
    snrs = ((output["figures"] or {}).get(SNR) for output in comparison.outputs)
    return min((snr for snr in snrs if snr is not None), default=math.inf)


def _tracking(comparison: "Comparison") -> list[str]:
    request = comparison.request
    project, source = "models", {"--pypi": comparison.package} if comparison.package else {"--git": "URL"}
    flags = {**request.case_flags, "--tolerance": written_outputs(comparison.criteria)}
    return [
        request.command("project", "add", project, flags=source | dict(request.environment_flags)),
        request.command("case", "add", project, "--issue", "1", "--onnx", request.source, flags=flags),
    ]


def _name(text: str) -> str:
    return clean(text, LONGEST_NAME)


def as_json(comparison: "Comparison") -> dict[str, Any]:
    """First come the keys of `allclose compare`, for the worst output."""
    request, findings = comparison.request, comparison.findings
    ordered, first_bad = worst_first(comparison), findings.first_diverging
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
        "reduced": findings.minimal
        and {"folder": str(request.reduce), **findings.minimal.model_dump(exclude={"bundle"})},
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


def show(comparison: "Comparison") -> None:
    verdict = typer.style(f"{comparison.outcome.upper()}:", COLOURS[tone(comparison)], bold=True)
    _print(f"{verdict} {plain(headline(comparison))}")
    written = [*reduction(comparison), *([Fact("Report", str(comparison.report))] if comparison.report else [])]
    _print()
    for fact in (*setup(comparison), *outputs(comparison), *causes(comparison), *written):
        _print_fact(fact)
    for step in next_steps(comparison):
        _print(f"\n{step.purpose}:")
        for command in step.commands:
            _print(f"  {plain(command)}")


def outputs(comparison: "Comparison") -> list[Fact]:
    ordered, facts = worst_first(comparison), []
    for output in ordered[:MOST_OUTPUTS]:
        facts.append(Fact("Output", f"{_name(output['name'])}: {why(output)}"))
        facts += [Fact("", text)] if (text := measures(output)) else []
    if rest := ordered[MOST_OUTPUTS:]:
        failed = sum(output["outcome"] != Outcome.PASS for output in rest)
        facts.append(Fact("", f"and {count(len(rest), 'more output')}, with {count(failed, 'failure')}"))
    return facts


def _print_fact(fact: Fact) -> None:
    """Wrapped only for a person, so that a script finds each fact on one line."""
    indent = " " * (2 + LABEL_WIDTH)
    width = max(shutil.get_terminal_size().columns - len(indent), 20) if sys.stdout.isatty() else sys.maxsize
    lines = textwrap.wrap(plain(fact.text), width, break_long_words=False, break_on_hyphens=False)
    _print(typer.style(f"  {fact.label:{LABEL_WIDTH}}", dim=True) + f"\n{indent}".join(lines))


def _print(text: str = "") -> None:
    typer.echo(text, color=False if os.environ.get("NO_COLOR") else None)
