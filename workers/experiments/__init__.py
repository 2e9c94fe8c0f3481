"""What can be learnt about an ONNX model from onnx's reference and from changed copies of the model.

The reference can take any amount of time and memory, so it only ever runs in a child: see `children`.
"""
