"""The tap helper: makes each tap and its rules in the pod's network namespace, when the hook asks.

It is the only part of the driver that has capabilities for this. It can't reach the API server.
"""
