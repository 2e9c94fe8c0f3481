"""Evidence in, decisions out. Pure functions: no Django, no clock, no I/O.

Revisions appear here only as positions on the branch, counted from its oldest.
"""
