"""A stand-in for the NVIDIA driver: libnvidia-ml.so.1, built from C, and what it describes."""
