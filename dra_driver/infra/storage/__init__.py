"""The node's disk: atomic files, locks, holds and ConfigMap-style directories."""
