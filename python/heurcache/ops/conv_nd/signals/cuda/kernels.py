"""These describe a task with `conv.cuda._products.product`, which gives a signal one row."""

from copy import copy

from ....conv.cuda import implicit_gemm
from ....conv.cuda.depthwise import Depthwise
from ...cuda import general

ALGORITHMS = [*map(copy, (*general.ALGORITHMS, *implicit_gemm.ALGORITHMS)), Depthwise()]
