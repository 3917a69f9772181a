"""From the plugins that the driver replaces: their DaemonSets, and the workloads that use them."""
