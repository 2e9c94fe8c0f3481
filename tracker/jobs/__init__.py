"""The queue of work, which lives in the database.

1. `polling` has `revisions` store a project's new commits or releases, which `sources` lists.
2. A review, or a person, adds jobs with `queue`, and `dispatch` tells the runners that there is work.
3. A runner claims a batch of jobs from `claims`, as `placement` allows, and reports its results to `leases`.
4. `results` stores each as a run, deletes its job, and marks its issue for review. `tracker.review` goes on from there.

`merges` makes the revision that merging a commit would give, and `checkouts` tells a runner how to get a revision.
`verdicts` weighs a script's result against what is known of its case. `fleet` knows which runners are alive,
`building` what they are building, `problems` records background work that fails, and `turns` keeps two
processes from doing the same chore at once.
"""
