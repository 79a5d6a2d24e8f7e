import ctypes
from types import SimpleNamespace

import numpy as np
import pytest

import heurcache as hc
from heurcache import _core


def test_a_native_call_takes_sixteen_operands():
    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.POINTER(ctypes.POINTER(ctypes.c_float)))
    def add(state, operands):
        operands[15][0] = sum(operands[i][0] for i in range(15))
        return bool(operands[16])  # There are no scales.

    kernel = SimpleNamespace(function=ctypes.cast(add, ctypes.c_void_p).value, state=0)
    operands = [(position, hc.TensorSpec((1,)), 0) for position in range(17)]
    inputs = [np.full(1, 2**i, np.float32) for i in range(15)]
    assert _core.NativeCall(kernel, operands[:16])(*inputs, None).tolist() == [2**15 - 1]
    with pytest.raises(ValueError, match="1 to 16 operands"):
        _core.NativeCall(kernel, operands)
