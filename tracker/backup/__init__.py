"""Copying a whole database to a file and back, on either kind of database."""
