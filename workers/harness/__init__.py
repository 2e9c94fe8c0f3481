"""Runs in the environment's own interpreter: Python 3.8+, with nothing of ours installed."""
