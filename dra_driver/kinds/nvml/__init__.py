"""NVIDIA's management library, for the kinds that ask the GPU driver. Not a kind itself."""
