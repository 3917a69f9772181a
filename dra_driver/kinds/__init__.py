"""The built-in device kinds, one folder each, and the registry that lists them."""
