"""On each node: the directories of the domains that its claims hold, and their watches."""
