"""Findings as a label and a sentence."""

from collections.abc import Callable

from tracker.text import clean, count
from workers.protocol import Findings

OPTIMIZER, IGNORED_ATTRIBUTE, UNEXPLAINED = "optimizer", "ignored-attribute", "unexplained"
CAUSES = (OPTIMIZER, IGNORED_ATTRIBUTE)

Quote = Callable[[str], str]


def label_for(findings: Findings) -> str:
    """A fusion that loses an attribute fits both, and it is the optimiser that needs the fix."""
    return OPTIMIZER if findings.optimizer else IGNORED_ATTRIBUTE if findings.attributes else UNEXPLAINED


def sentence_for(findings: Findings, quote: Quote = lambda name: clean(name, 100)) -> str:
    """`quote` is for whatever comes from the model or from a log."""
    clauses = []
    if findings.optimizer:
        clauses.append("it passes with graph optimisations off")
    if findings.attributes:
        names = " or ".join(f"{quote(each.name)} of {quote(each.operator)}" for each in findings.attributes)
        clauses.append(f"the output equals the reference's once {names} is dropped")
    if not clauses:
        tried = findings.optimizer is False
        clauses.append("it fails with graph optimisations off too" if tried else "no experiment showed a cause")
    if node := findings.first_diverging:
        where = f"node {node.index + 1} of {findings.nodes}, {quote(node.operator)} {quote(node.name)}"
        clauses.append(f"the first to diverge is {where}")
    if minimal := findings.minimal:
        clauses.append(f"a model of {count(minimal.nodes, 'node')} still fails")
    text = "; ".join(clauses)
    return f"{text[0].upper()}{text[1:]}."
