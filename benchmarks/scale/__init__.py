"""A year of a busy team, made up, and how the tracker bears it."""
