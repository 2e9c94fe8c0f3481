"""Trying a fix: an issue's cases on a commit that is not merged."""
