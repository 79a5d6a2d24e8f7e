"""Helpers of the CUDA tests. The plain name `cuda` belongs to NVIDIA's packages."""
