"""The Django side of Allclose: database, pages, API, GitHub and the command line."""
