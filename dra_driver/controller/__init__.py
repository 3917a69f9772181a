"""The process that runs once for the cluster. It elects a leader, which reconciles Domains."""
