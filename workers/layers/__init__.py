"""Compares two sides layer by layer."""
