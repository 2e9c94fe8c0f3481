"""The demo: real ONNX Runtime bugs, followed across real releases."""
