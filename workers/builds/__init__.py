"""Turns a revision into something that cases can run on, once per runner.

`recipe` caches builds, and `git` and `pypi` are the two ways to make one. A commit comes from `mirrors`, `crossing` may
give it another commit's tests, and `packages` says what its build provides. `added` installs what a script
or an environment needs besides. An incremental build is made in a `tree`, rid of other commits' `leftovers`.
`installed` lets an interpreter stand for a build.
Runs that share a checkout take `turns`. The tracker shares `remotes` and `objects`.
"""
