"""A test's family and operator, as far as its name tells."""

import re
from typing import NamedTuple

from tracker.uploads.names import PARAMETERS, path_of

WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
VARIANT = re.compile(r"(?:[_/-](?:\d+|(?:b?f|fp|u?int|b?float)\d+|half|float|double|cpu|cuda|gpu))+$", re.IGNORECASE)
MOST_WORDS = 4  # in an operator's name
UNNAMED = "Unnamed tests"

# Without those that are everyday words in a test's name, such as shape, size, equal, if and not.
_OPERATORS = """
    abs acos acosh adaptiveavgpool add addmm argmax argmin argsort asin asinh atan atanh attention averagepool
    batchmatmul batchnorm bitshift bmm cast ceil celu cholesky clip concat conv convinteger convtranspose cos cosh
    crossentropy cumprod cumsum dense depthtospace depthwiseconv dequantizelinear det dft div dropout einsum elu
    embedding erf exp expand fft flatten floor gather gatherelements gathernd gelu gemm globalaveragepool globalmaxpool
    gridsample groupnorm gru hardmax hardsigmoid hardswish indexadd instancenorm interpolate layernorm leakyrelu linear
    log logsoftmax lppool lrn lstm matmul matmulinteger max maxpool mean min mish mod mul neg nonmaxsuppression nonzero
    onehot pad pool pow prelu qlinearconv qlinearmatmul quantizelinear reciprocal reduce reducelogsum reducelogsumexp
    reducemax reducemean reducemin reduceprod reducesum reducesumsquare relu reshape resize rmsnorm rnn roialign round
    rsqrt scatter scatterelements scatternd selu sigmoid sign silu sin sinh slice softmax softplus softsign sort
    spacetodepth split sqrt squeeze stft sub sum svd tan tanh tile topk transpose trilu unsqueeze upsample where
"""
SYNONYMS = {
    "avgpool": "averagepool",
    "batchnormalization": "batchnorm",
    "bnorm": "batchnorm",
    "concatenate": "concat",
    "convolution": "conv",
    "deconv": "convtranspose",
    "dot": "matmul",
    "groupnormalization": "groupnorm",
    "instancenormalization": "instancenorm",
    "layernormalization": "layernorm",
    "pooling": "pool",
    "sdpa": "attention",
}
OPERATORS = {name: name for name in _OPERATORS.split()} | SYNONYMS


class Likeness(NamedTuple):
    family: str
    operator: str = ""


def likeness_of(name: str) -> Likeness:
    """The family is the function up to its operator, as `test_reduce_sum`, or else the suite that names one."""
    *owners, test = path_of(name)
    function = VARIANT.sub("", PARAMETERS.split(test, maxsplit=1)[0].strip()) or test
    if operator := _operator_in(function):
        return Likeness(function[: operator[1]], operator[0])
    # googletest's names, such as `Basic`, say nothing without their suite.
    family = owners[-1] if owners and not function.lower().startswith("test") else function
    if operator := _operator_in(test):
        return Likeness(family, operator[0])
    for owner in reversed(owners[-2:]):
        if operator := _operator_in(owner):
            return Likeness(owner, operator[0])
    return Likeness(family)


def operator_named(name: str) -> str:
    """Our word for an operator of a model."""
    return OPERATORS.get(name.lower(), name.lower())


def _operator_in(text: str) -> tuple[str, int] | None:
    """The first one, at its longest, and where it ends."""
    words = list(WORD.finditer(text))
    for start in range(len(words)):
        for end in range(min(start + MOST_WORDS, len(words)), start, -1):
            if operator := OPERATORS.get("".join(word[0] for word in words[start:end]).lower()):
                return operator, words[end - 1].end()
    return None
