"""Measurements. docs/performance.md has the results and the method."""
