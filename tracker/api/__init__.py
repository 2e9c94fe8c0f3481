"""The HTTP API: runner.py for runners, and a module per noun for people. docs/api.md is the manual."""
