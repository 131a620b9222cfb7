"""Putting a change on top of another commit."""
