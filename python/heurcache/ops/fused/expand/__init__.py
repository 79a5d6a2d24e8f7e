"""A depthwise convolution after a 1×1 one."""
