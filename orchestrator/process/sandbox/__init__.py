"""Confining commands: one mechanism in each file, and the small program that runs inside any of them."""
