"""One model case across several runtimes.

A runtime is an ordinary project, with its own revisions, environments, runners and issues. A project that follows it
has its model cases run there too, as ad hoc runs, so nothing that one project does is evidence for the other.

`following` holds what people do, `planning` queues the runs, and `results` reads them for the pages and the API.
"""
