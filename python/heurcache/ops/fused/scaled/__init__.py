"""A convolution after a scale, a shift and an activation."""
