"""Turns a revision into something that cases can run on, once per runner."""
