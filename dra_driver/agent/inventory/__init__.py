"""Runs the kinds, and tells the rest of the agent what they offer on each route."""
