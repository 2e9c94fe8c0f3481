"""A runner as the tracker's client: it waits for messages, claims batches, runs them and reports their results.

Read `runner` and `batch` first. `service` and `celery_worker` call the runner, `api` and `lease` talk to the tracker
for it, and `health` and `pool` keep a faulty machine from being blamed on a case.
"""
