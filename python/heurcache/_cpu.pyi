from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

# The dtype's name, the shape, and the strides in elements.
_Tensor: TypeAlias = tuple[str, tuple[int, ...], tuple[int, ...]]
_Operand: TypeAlias = NDArray[Any] | int | None

ACTIVATIONS: tuple[str | None, ...]

@final
class NativeKernel:
    @property
    def function(self) -> int: ...
    @property
    def state(self) -> int: ...
    @property
    def workspace(self) -> int: ...
    @property
    def estimate(self) -> float: ...
    @property
    def packed_bytes(self) -> int: ...
    @property
    def packed_format(self) -> str | None: ...
    def __call__(self, *operands: _Operand) -> bool: ...
    def pack(self, w: _Operand, quant: _Operand = None) -> NDArray[np.uint8]: ...

@final
class ShapePlanner:
    def __init__(
        self,
        operator: str,
        isa: str,
        threads: int,
        dtypes: Sequence[str | None],
        attributes: Mapping[str, int | float | Sequence[int]],
        sample: Mapping[str, int | float | Sequence[int]],
        choices: Sequence[tuple[str, Mapping[str, int]]],
    ) -> None: ...
    @property
    def address(self) -> int: ...

def plan(
    operator: str,
    kernel: str,
    isa: str,
    threads: int,
    operands: Sequence[_Tensor | None],
    attributes: Mapping[str, int | float | Sequence[int]],
    options: Mapping[str, int] = ...,
) -> NativeKernel | str: ...
def pause_before_sharing(function: int, kind: int) -> None: ...
def instruction_sets() -> tuple[str, ...]: ...
def processor() -> dict[str, Any]: ...
def features() -> tuple[str, ...]: ...
def unavailable_kernels(isa: str) -> frozenset[str]: ...
