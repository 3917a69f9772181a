"""The real hook, helper and kernel, in network namespaces that the tests make. Needs root."""
