"""YAML and JSON as text, so that an edit leaves the rest of a file as its author wrote it."""
