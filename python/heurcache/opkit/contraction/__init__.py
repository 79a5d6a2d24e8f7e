"""Sums of products followed by an epilogue: the kind of task that convolution and matmul are."""
