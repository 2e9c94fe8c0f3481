"""Reads upstream issues and writes to them, by the rules in docs/github.md. No call is made inside a transaction.

In:  `polling` (or `importing`) -> `reading` -> `sync`, which stores the state, new `posts` and `commands`.
     `changes` spares `polling` the issues that are unchanged. `bulk` imports a `selection` through `importing`.
Out: the review's outbox -> `sending` -> `delivery`, which checks the message's `conditions` before each write.
`pulls` finds pull requests, has them checked, and sends their statuses and comments through the same outbox.
All go through `client` and `transport`.
"""
