"""Checks a node and its cluster, and gives the fix for each finding."""
