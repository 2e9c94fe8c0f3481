"""Keeping secrets out of what is stored and sent, and maintainers' settings out of what others read."""
