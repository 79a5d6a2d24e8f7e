"""Convolution over one or three axes, and transposed convolution. It builds on `ops/conv`."""
