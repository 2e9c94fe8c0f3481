"""ONNX's conformance tests, by name, from any onnx release. Nothing here imports Django, or onnx itself."""

from tracker.conformance.names import is_random
from tracker.conformance.suite import Suite

__all__ = ["Suite", "is_random"]
