"""Explains why a pod is waiting or lacks its device. It only reads from the cluster."""
