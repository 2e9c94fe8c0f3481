"""What a test's name alone can tell."""

import re

_UNITTEST = re.compile(r"(?P<test>\S+) \((?P<owner>[\w.]+)\)")
_QUALIFIED = re.compile(r"(?P<owner>[^\[]*(?:::|[./]))?(?P<test>test_[\w-]+)", re.ASCII)
_PARAMETER = re.compile(r"(?P<owner>[^\[]+)\[(?P<test>test_[\w-]+)\]", re.ASCII)
_DEVICE = re.compile(r"_(cpu|cuda|gpu)$")
_ONNX_OWNER = re.compile(r"onnx|backend|conformance", re.IGNORECASE)
_PYTORCH_OWNER = re.compile(r"\wCPU\b|\wCUDA\b")  # its per-device classes add the same suffixes as ONNX's runner


def is_random(name: str) -> bool:
    """Whether the expected outputs came from a random generator, so that no runtime can be held to them."""
    return name.startswith(("test_bernoulli", "test_training_dropout"))


def candidate(reported: str, is_about_onnx: bool = True) -> str | None:
    """The conformance name that a reported one would stand for, or None if it belongs to some other suite.

    Many projects have a `test_erf` of their own, and ONNX's passing says nothing about theirs. So a name with no
    device suffix is refused when its class or file, or else the report that it came from, has no sign of ONNX.
    """
    reported = reported.strip()
    match = _UNITTEST.fullmatch(reported) or _PARAMETER.fullmatch(reported) or _QUALIFIED.fullmatch(reported)
    if not match or not match["test"].startswith("test_"):
        return None
    owner = match["owner"] or ""
    name, suffixed = _DEVICE.subn("", match["test"])
    if suffixed:
        return None if _PYTORCH_OWNER.search(owner) else name
    if owner:
        return name if _ONNX_OWNER.search(owner) else None
    return name if is_about_onnx else None
