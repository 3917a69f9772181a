"""The built-in kinds, and the registry that lists them. They import only the SDK."""
