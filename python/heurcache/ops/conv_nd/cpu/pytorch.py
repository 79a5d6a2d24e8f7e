"""PyTorch's convolution, which takes any rank, transposed or not."""

from ...conv.cpu.pytorch import Pytorch

ALGORITHMS = [Pytorch()]
