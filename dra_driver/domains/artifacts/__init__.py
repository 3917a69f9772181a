"""A Domain's artifacts: large files that a node downloads once, checks, and shows to its claims."""
