"""The algorithms of 2-D convolution that take any rank, transposed or not."""

from ...conv.cuda.direct import Direct
from ...conv.cuda.pytorch import Pytorch, RocmPytorch

ALGORITHMS = [Direct(), Pytorch(), RocmPytorch()]
