"""The queue of record: jobs, the leases on them, their results, and the loops that keep them moving."""
