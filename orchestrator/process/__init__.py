"""Subprocesses, their environment, and locks between processes."""
