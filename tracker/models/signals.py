"""How a lower unit tells a higher one, which it may not import. Each is sent inside the transaction of the change."""

from django.dispatch import Signal

cases_added = Signal()  # project, cases
environment_renaming = Signal()  # environment, name: the new one
environment_deleting = Signal()  # environment
issue_reviewed = Signal()  # issue, reviews: one for each case and environment
failures_repeated = Signal()  # failures: a case and its newest run, for each that fails as before
findings_received = Signal()  # adhoc_run, findings
trial_moved = Signal()  # trial, which was asked for, approved or finished
