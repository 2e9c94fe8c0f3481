"""Runs jobs on a build: one module per kind of reproducer."""
