"""The longer forms."""
