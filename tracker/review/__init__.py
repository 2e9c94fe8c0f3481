"""Reading an issue's runs, asking the policy what they mean, and acting on the answer.

`jobs.results` stores a run and marks its issue for review. From there, a close takes these steps, in one transaction:

1. `issue` locks the issue and drives the review.
2. `runs` reads its runs, and `cases` has the policy assess each case on each environment. For that, `branch` describes
   the revisions, and `versions` sorts the runs by the version of the test that made them.
3. `policy.closing.decide` says whether the issue may close.
4. If it may, `lifecycle` closes it, and `outbox` stores the messages for GitHub and the webhook, which `comments`
   words. `tracker.integrations` sends them later.
5. If it may not, `blockers` says why, and `planning` queues the runs that would tell more.

Either way, `statuses`, `bisections` and `summaries` store what pages and lists show. `points` and `findings` read runs
and experiments for display, and decide nothing.

Most pushes and results change nothing. `settled` tells which issues that holds for, and `repeats` does without their
review.
"""
