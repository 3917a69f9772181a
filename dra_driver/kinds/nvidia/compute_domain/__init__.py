"""The node part of NVIDIA's ComputeDomains. NVIDIA's controller and IMEX daemon stay."""
