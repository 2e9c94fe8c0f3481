"""Results from CI. Known cases get reported runs, and unknown failures go to the inbox. See docs/ci-upload.md.

On CI's machine, `ci` works out what was tested and `sending` posts a log. On the server, `places` finds the commit,
`logs` reads the log, and `receiving` stores it and answers with one of `receipts`. `matching` tells which case each
test is. Known tests go on to `reported_runs`, and the others to `inbox`, in the groups of `inbox_groups`.

An unmerged commit's tests go to neither. `unmerged` compares them with the branch and keeps them in a table of their
own, which only `unmerged_results` reads.

`ci`, `sending`, `logs` and `receipts` import no Django, since CI's machine has no database.
"""
