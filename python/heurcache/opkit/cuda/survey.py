"""Checks the large results of trials on the device, so that only a summary is downloaded."""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np

from ...arrays.gpu import PYCUDA
from ...backends.cuda import compiler
from ...backends.cuda.base import gapless
from ...backends.cuda.compiler import Instance
from ...backends.cuda.diagnosis import OLDEST_CAPABILITY
from ...backends.cuda.pycuda_backend import CudaBackend
from ...model.errors import DeviceError
from ...model.interrupts import propagate
from ...model.specs import TensorSpec, dtype_name
from ..checking import poison
from ..task import TensorTask
from ..types import Array, DType, kind_of
from . import work

# A smaller result is downloaded in less time than a few hundred single elements.
SMALLEST_BYTES = 1 << 22

_BLOCKS, _THREADS = 128, 128


def survey_of(task: TensorTask) -> Survey | None:
    result, backend = task.result, task.backend
    if not isinstance(backend, CudaBackend) or backend.device.capability < OLDEST_CAPABILITY:
        return None
    if result.nbytes < SMALLEST_BYTES or result.alignment < work.CHUNK or not gapless(result):
        return None
    if dtype_name(result.dtype) not in work.SOURCE_TYPES or not result.dtype.isnative:
        return None
    try:
        return Survey(task, backend) if compiler.available() else None
    except DeviceError as error:  # The vendor's algorithms can be tuned without a compiler.
        propagate(error)
        return None


def instance(dtype: DType, poisoned: Array) -> Instance:
    """Return the kernel that looks for any NaN, or for one integer."""
    word = np.dtype(f"u{dtype.itemsize}")
    mask, least = np.iinfo(word).max, int(poisoned.view(word))
    most = least
    if kind_of(dtype) == "f":
        mask = most = mask >> 1
        least = int(np.array(np.inf).astype(dtype).view(word)) + 1
    arguments = f"{work.SOURCE_TYPES[word.name]}, {mask}ull, {least}ull, {most}ull"
    return Instance("survey", arguments, _THREADS)


class Survey:
    """Methods take a result of the task."""

    def __init__(self, task: TensorTask, backend: CudaBackend) -> None:
        self._task, self._backend = task, backend
        self._parts = backend.empty(TensorSpec((_BLOCKS * _THREADS, 2), "u8", kind=PYCUDA))
        with backend.device.current():
            kernel = backend.device.kernel(instance(task.result.dtype, poison(task.result)))
        buffers = [(0, 0), (0, task.result.nbytes), (1, 0), *[(work.NULL, 0)] * 3]
        launch = kernel, (_BLOCKS, 1), (_THREADS, 1), 0, buffers, work.UNUSED
        self._launch = backend.device.launches([launch])

    def digest(self, result: Any) -> object:
        return zlib.crc32(self._summary(result).data)

    def poisoned(self, result: Any) -> bool:
        return bool(self._summary(result)[:, 1].any())

    def read(self, result: Any, index: tuple[Array, ...]) -> Array:
        """Return some elements of the task's view."""
        task = self._task
        offsets = task.sources["out"].offset + np.dot(task.out.strides, index)
        return self._backend.read_at(result, offsets.tolist())

    def _summary(self, result: Any) -> Array:
        backend = self._backend
        address, own = backend.library(type(result)).address(result), backend.library(PYCUDA)
        with backend.device.current(), backend.ordered([result], own.current_stream()):
            self._launch([address, own.address(self._parts), 0, 0, 0, 0], own.current_stream())
        return backend.to_host(self._parts)
