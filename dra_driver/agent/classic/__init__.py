"""The classic route: one device plugin for each extended resource."""
