"""A Kubernetes DRA driver for hypervisors, the devices around them, and their domains."""
