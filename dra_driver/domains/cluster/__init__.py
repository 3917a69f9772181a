"""Once for the cluster: the reconciling of each Domain's claim template, members and status."""
