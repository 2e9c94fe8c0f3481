"""The names inside an ONNX bundle."""

MODEL = "model.onnx"
MANIFEST = "allclose.json"  # which file feeds which input, so that the harness need not parse the model
