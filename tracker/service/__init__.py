"""Putting the parts together in one process, for `serve` and `verify`."""
