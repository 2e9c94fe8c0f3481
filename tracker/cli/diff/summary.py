"""Puts a comparison into words, for the terminal, the report and the reduced case alike."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from tracker.base.criteria import written_outputs
from tracker.base.text import clean, count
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
from workers.protocol import FAILURES, Findings, Outcome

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


class Fact(NamedTuple):
    label: str
    text: str


class Step(NamedTuple):
    purpose: str
    commands: list[str]


def headline(comparison: "Comparison") -> str:
    verdict = f"{comparison.request.model} {VERDICTS[comparison.outcome]}"
    if comparison.outcome not in FAILURES and comparison.findings.first_bad:
        return f"{verdict}, but a node in it is wrong."
    if diagnosis_of(comparison)["diagnosis"] == ROUNDING:
        return f"{verdict}, by {'rounding alone' if comparison.findings.rounding else 'what looks like rounding'}."
    return f"{verdict}."


def tone(comparison: "Comparison") -> str:
    if comparison.passes:
        return "warn" if comparison.findings.first_bad else "good"
    return "bad" if comparison.outcome in FAILURES else "warn"


def setup(comparison: "Comparison") -> list[Fact]:
    request = comparison.request
    own, other = (request.shareable(side.description) for side in (comparison.subject, comparison.reference))
    return [
        Fact("Model", f"{request.model} on {own}"),
        Fact("Reference", f"{request.reference_model or request.model} on {other}"),
        Fact("Inputs", comparison.inputs),
    ]


def machine() -> Fact:
    """Without its name."""
    facts, shown = machine_fingerprint(), ("cpu", "gpu", "driver", "rocm", "system")
    return Fact("Machine", ", ".join(facts[name] for name in shown if name in facts))


def worst_first(comparison: "Comparison") -> list["Fields"]:
    outputs = comparison.outputs
    worst = next((each for each in outputs if each["outcome"] == Outcome.SHAPE), None) or worst_output(outputs)
    return sorted(outputs, key=lambda output: (output is not worst, output["outcome"] == Outcome.PASS))


def why(output: "Fields") -> str:
    """What an output was held to, and how it fared."""
    if output.get("expected_dtype"):
        return f"it is {output['dtype']}, not {output['expected_dtype']}"
    if output["outcome"] == Outcome.SHAPE:
        if output["actual_shape"] is None:
            return "it is missing, or is another kind of value"
        return f"its shape is {output['actual_shape']}, not {output['expected_shape']}"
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


def outputs(comparison: "Comparison") -> list[Fact]:
    ordered, facts = worst_first(comparison), []
    for output in ordered[:MOST_OUTPUTS]:
        facts.append(Fact("Output", f"{_name(output['name'])}: {why(output)}"))
        facts += [Fact("", text)] if (text := measures(output)) else []
    if rest := ordered[MOST_OUTPUTS:]:
        failed = sum(output["outcome"] != Outcome.PASS for output in rest)
        facts.append(Fact("", f"and {count(len(rest), 'more output')}, with {count(failed, 'failure')}"))
    return facts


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
