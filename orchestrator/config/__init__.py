"""Folders, settings, profiles, trust and prompt templates."""
