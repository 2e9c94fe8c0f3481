"""Which operator a conformance test is about."""

import re
from collections.abc import Callable, Sequence

EXPANDED = re.compile(r"_expanded(_ver\d+)?$")
PLUMBING = ("Constant", "Identity")  # these mostly carry values to the operator under test
MOST_NAMED = 4


def subject_of(test: str, operators_of: Callable[[str], Sequence[str]]) -> str:
    """`operators_of` gives those of a test's model, and none for an unknown test.

    An `_expanded` test spells an operator out in primitives, so it may pass where that operator is unsupported, and
    fail where it is right. It is therefore counted apart, unless it comes down to a single primitive.
    """
    operators = [each for each in operators_of(test) if each not in PLUMBING]
    if len(operators) == 1:
        return operators[0]
    if (twin := EXPANDED.sub("", test)) != test and operators_of(twin):
        return f"{subject_of(twin, operators_of)} (expanded)"
    operators = operators or list(operators_of(test))
    words = [re.sub(r"\d+d?$", "", word) for word in test.lower().split("_")]
    by_spelling = {each.lower(): each for each in operators}
    for start in range(len(words)):
        for end in range(len(words), start, -1):
            if named := by_spelling.get("".join(words[start:end])):
                return named
    more = " + …" if len(operators) > MOST_NAMED else ""
    return " + ".join(operators[:MOST_NAMED]) + more or "No operator"
