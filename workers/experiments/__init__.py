"""Compares a model with a reference: to give it expected outputs, or to find out why it fails.

`runtimes` starts the backend of each side, and `evaluating` makes a Side of one. `local` does both for `allclose diff`.

A runner parses no model itself, so there a `lab` runs the rest as a confined program. `freezing` starts `reference`,
which makes expected outputs. `experimenter` starts `study`, which goes through the layers and the `attributes`.
"""
