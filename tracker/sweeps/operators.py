"""Which operator a conformance test is about."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

EXPANDED = re.compile(r"_expanded(_ver\d+)?$")
# These mostly carry values to the operator under test.
PLUMBING = frozenset({"Constant", "Identity"})


def subjects(models: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """The operator of each test, from the operators of each test's model.

    An `_expanded` test spells an operator out in primitives, so it may pass where that operator is unsupported, and
    fail where it is right. It is therefore counted apart, unless it comes down to a single primitive.
    """
    uses = Counter(operator for operators in models.values() for operator in operators)

    def subject(test: str) -> str:
        operators = [each for each in models[test] if each not in PLUMBING] or list(models[test])
        if len(operators) == 1:
            return operators[0]
        if (twin := EXPANDED.sub("", test)) != test and twin in models:
            return f"{subject(twin)} (expanded)"
        spelt = test.removeprefix("test_").replace("_", "").lower()
        named = [each for each in operators if each.lower() in spelt]
        if named:
            return min(named, key=lambda each: (spelt.index(each.lower()), -len(each)))
        return min(operators, key=uses.__getitem__, default="No operator")

    return {test: subject(test) for test in models}
