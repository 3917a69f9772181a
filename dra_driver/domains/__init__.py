"""The domains that this node holds: their directories, their watches and their cleanup."""
