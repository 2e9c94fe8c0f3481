"""Why an ONNX case fails, found by experiment. Nothing here is evidence, and nothing here may hold up closing."""
