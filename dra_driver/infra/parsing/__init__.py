"""Parses and validates what users write, with errors that name the fix."""
