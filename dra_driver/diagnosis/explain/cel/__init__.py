"""Device selectors: CEL, with what Kubernetes adds to it."""
