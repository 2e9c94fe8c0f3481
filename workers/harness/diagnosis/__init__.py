"""Why an output is wrong, from the two tensors alone."""
