from collections.abc import Mapping
from typing import Any, NotRequired, TypeAlias, TypedDict, final, type_check_only

import numpy as np
from numpy.typing import NDArray

# The dtype's name, the shape, and the strides in elements.
_Tensor: TypeAlias = tuple[str, tuple[int, ...], tuple[int, ...]]
_Operand: TypeAlias = NDArray[Any] | int | None

@type_check_only
class ConvDescription(TypedDict):
    x: _Tensor
    w: _Tensor
    out: _Tensor
    bias: NotRequired[_Tensor | None]
    z: NotRequired[_Tensor | None]
    stride: NotRequired[tuple[int, int]]
    dilation: NotRequired[tuple[int, int]]
    padding: NotRequired[tuple[tuple[int, int], tuple[int, int]]]
    groups: NotRequired[int]
    activation: NotRequired[str | None]
    flip: NotRequired[bool]
    packed: NotRequired[bool]

@type_check_only
class MatmulDescription(TypedDict):
    a: _Tensor
    b: _Tensor
    out: _Tensor

@final
class Kernel:
    @property
    def function(self) -> int: ...
    @property
    def state(self) -> int: ...
    @property
    def workspace(self) -> int: ...
    @property
    def cost(self) -> float: ...
    @property
    def packed_bytes(self) -> int: ...
    @property
    def packed_format(self) -> str | None: ...
    def __call__(self, *operands: _Operand) -> bool: ...
    def pack(self, w: _Operand, quant: _Operand = None) -> NDArray[np.uint8]: ...

def plan_conv(
    name: str,
    isa: str,
    threads: int,
    description: ConvDescription,
    params: Mapping[str, int] | None = None,
) -> Kernel | str: ...
def plan_matmul(
    name: str,
    isa: str,
    threads: int,
    description: MatmulDescription,
    params: Mapping[str, int] | None = None,
) -> Kernel | str: ...
def instruction_sets() -> tuple[str, ...]: ...
