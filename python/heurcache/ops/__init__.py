"""The built-in operators.

A call's problem is validated and normalised into a task (`conv/analysis.py`, `matmul/analysis.py`).
Each algorithm (`algorithm.py`) says how it wants the task's operands, and makes a kernel for that.
`runner.py` and `host.py` then lead from the caller's arguments to the kernel's, and `trials.py`
times and checks the result. No algorithm deals with layouts, promotion or array kinds by itself.
"""

from .conv.layer import Conv2d
from .conv.operator import conv2d, conv_bias
from .matmul.operator import matmul
from .quantised import Quantized, QuantType

__all__ = ["Conv2d", "QuantType", "Quantized", "conv2d", "conv_bias", "matmul"]
