"""Plants faults in a real model, and has Allclose and Polygraphy name the node and reduce the model."""
