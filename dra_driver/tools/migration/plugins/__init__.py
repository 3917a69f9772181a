"""The DaemonSets of the replaced plugins, as values for the chart."""
