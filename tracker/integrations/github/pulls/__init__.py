"""Checks a project's pull requests, by the rules in docs/pull-requests.md.

In:  `following` reads what changed, and the commands in comments. `checks` asks for, approves and cancels the checks.
Out: as a check moves, `reporting` stores a status and a comment in the words of `texts`, and `delivery` sends them.
"""
