"""What the findings of an experiment amount to: a label, a sentence, and whether they overrule the tensors' look."""

from collections.abc import Callable

from tracker.base.text import clean, count, figure
from workers.harness.summary import NON_FINITE, ROUNDING, UNEXPLAINED
from workers.protocol import Findings, Layer, Outcome

OPTIMIZER, IGNORED_ATTRIBUTE, FAULTY_NODE = "optimizer", "ignored-attribute", "faulty-node"
CAUSES = (OPTIMIZER, IGNORED_ATTRIBUTE, FAULTY_NODE, ROUNDING)

Quote = Callable[[str], str]


def label_for(findings: Findings) -> str:
    """A fusion that only rounds differently needs no fix. One that loses an attribute does, in the optimiser."""
    if _is_rounding(findings):
        return ROUNDING
    if findings.optimizer:
        return OPTIMIZER
    return IGNORED_ATTRIBUTE if findings.attributes else FAULTY_NODE if findings.first_bad else UNEXPLAINED


def replaces(label: str, outcome: str, symptom: str | None) -> bool:
    """Whether an experiment's label becomes a run's diagnosis, in place of the one from its tensors."""
    if label == ROUNDING:  # It excuses no crash, shape or NaN. The tensors' own sentence says what would pass.
        return outcome == Outcome.MISMATCH and symptom not in (NON_FINITE, ROUNDING)
    # A node's name says where the fault is, and any other symptom still says best what it is.
    return symptom == ROUNDING if label == FAULTY_NODE else label in CAUSES


def sentence_for(findings: Findings, quote: Quote = lambda name: clean(name, 100)) -> str:
    """`quote` is for whatever comes from the model or from a log."""
    clauses = []
    if _is_rounding(findings):
        clauses.append("no node is to blame, since each one's own error is rounding or does no harm")
    if findings.optimizer:
        clauses.append("it passes with graph optimisations off")
    if findings.attributes:
        names = " or ".join(f"{quote(each.name)} of {quote(each.operator)}" for each in findings.attributes)
        clauses.append(f"the output equals the reference's once {names} is dropped")
    if not clauses and findings.optimizer is False:
        clauses.append("it fails with graph optimisations off too")
    if layer := findings.first_bad:
        where = _place(layer.index, findings.nodes, quote(layer.op_type), quote(layer.node))
        clauses.append(f"the first to go wrong is {where}{_own_error(layer, quote)}")
    clauses = clauses or ["no experiment showed a cause"]
    if (node := findings.first_diverging) and not (findings.first_bad or findings.rounding):
        where = _place(node.index, findings.nodes, quote(node.operator), quote(node.name))
        clauses.append(f"the first to diverge is {where}")
    if minimal := findings.minimal:
        clauses.append(f"a model of {count(minimal.nodes, 'node')} still fails")
    text = "; ".join(clauses)
    return f"{text[0].upper()}{text[1:]}."


def _is_rounding(findings: Findings) -> bool:
    return findings.rounding and not (findings.first_bad or findings.attributes)


def _place(index: int, nodes: int | None, operator: str, name: str) -> str:
    return f"node {index + 1}{f' of {nodes}' if nodes else ''}, {operator} {name}"


def _own_error(layer: Layer, quote: Quote) -> str:
    if not (layer.own_error and layer.explained and layer.explained < layer.own_error < float("inf")):
        return ""
    kind = quote(layer.dtype) if layer.dtype else "its type"
    return f", whose own error is {figure(layer.own_error)} where {kind} explains {figure(layer.explained)}"
