"""What changed between two revisions, for `allclose changes`, the Compare page and the API.

`ends` finds the two revisions, `reading` their runs, and `history` what reviews have proved between them. `answer` has
`policy.changes` judge each case on each environment, and `doubts` takes back what may be the test's doing. `notes`
writes the answer out. `running` queues what it lacks, round by round.
"""
