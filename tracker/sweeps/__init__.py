"""Running ONNX's conformance suite, and drafting issues from what fails."""
