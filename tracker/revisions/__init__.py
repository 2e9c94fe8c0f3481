"""Keeping a project's revisions in step with its git branch or its PyPI releases."""
