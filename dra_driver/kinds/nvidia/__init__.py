"""NVIDIA's two kinds, and what both need of the driver and its Container Toolkit."""
