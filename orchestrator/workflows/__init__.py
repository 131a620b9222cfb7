"""Built-in workflows, written on the public API alone."""
