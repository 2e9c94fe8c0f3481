"""The rules that turn runs into a verdict. They are pure functions, with no Django, no clock and no I/O.

A review uses them in this order:

1. `evidence` says what each run means for its case, and tallies the runs by revision. `checks` discounts a pass that
   checked less than the failure before it.
2. `crossing.assess` gives one case's status on one environment, and the runs to make next. It chooses the version of
   the test that decides, and has `assessment` judge that version's runs, with the help of `luck` and `bisection`.
3. `closing.decide` takes the assessments of all of an issue's cases, and says whether the issue may close.

`types` holds what they pass to each other. Revisions appear here only as positions on the branch, counted from its
oldest. `trend` compares results, and `progress` sums up a bisection, for people to read.

The other rules close nothing. `trial` and `sides` say what a merge does to a case, and `changes` what differs between
two revisions. `advice` and `creep` look at tolerances, with the help of `health`, `measured` and `margins`.
"""
