"""What the agent tells of itself: readiness checks, Prometheus gauges and Events."""
