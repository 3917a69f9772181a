"""What the two NVIDIA kinds share: NVML, the driver's files and the container toolkit."""
