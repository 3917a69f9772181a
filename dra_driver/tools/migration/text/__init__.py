"""Edits YAML and JSON in place, so that the rest of a file stays as its author wrote it.

ruamel.yaml (0.19) can't do this, because it writes the whole document again. It applies one
indentation to all lists, drops the comments before a first `---` and those of a deleted key, and
changes CRLF line endings and the layout of JSON.
"""
