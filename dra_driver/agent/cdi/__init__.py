"""Turns a kind's edits into CDI specs, for both routes."""
