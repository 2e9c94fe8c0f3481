"""The runner: a Celery worker that builds revisions and runs reproducers. No Django, no database."""
