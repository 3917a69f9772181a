"""NVIDIA GPUs and their MIG instances, whole or shared, in place of NVIDIA's device plugin."""
