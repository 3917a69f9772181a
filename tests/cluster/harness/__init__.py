"""What the cluster tests drive: a cluster, the lab's nodes, the chart's release, a namespace."""
