"""Telling a project's Slack-compatible webhook of closes and reopens."""
