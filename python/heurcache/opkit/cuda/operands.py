"""The arrays of one call: their addresses, their streams, and whether `out` overlaps the rest."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from operator import call
from typing import Any

from ... import _core
from ...arrays.gpu import ForeignLibrary
from ...backends.cuda.base import GpuBackend
from ...backends.cuda.pycuda_backend import CudaBackend
from ...model.errors import Error, bad_argument
from ...model.specs import TensorSpec
from ..contraction.task import ContractionTask


def gpu(task: ContractionTask) -> GpuBackend:
    assert isinstance(task.backend, GpuBackend)
    return task.backend


def result_allocator(task: ContractionTask) -> Callable[[], Any]:
    return (
        gpu(task)
        .library(task.out.kind)
        .result_allocator(task.result, task.settings.workspace_limit)
    )


def viewer(
    task: ContractionTask, name: str, spec: TensorSpec | None = None
) -> Callable[[Any], Any]:
    """Return a function from an argument to the task's view of it, or to `spec` in its place."""
    spec = spec or getattr(task, name)
    if spec is None:
        return lambda array: None
    given, offset = task.sources[name]
    if (given.shape, given.strides, offset) == (spec.shape, spec.strides, 0):
        return lambda array: array
    view = gpu(task).library(spec.kind).view
    return lambda array: view(array, spec, offset)


def read_only(task: ContractionTask) -> Error:
    return bad_argument(task.problem.operator, "out", "read-only", "a writable array")


class Operands:
    """Methods take a task's arrays in order. Work goes on the current stream of `library`.

    With `in_place_z`, the kernel reads each element of z just before it writes the same one of out.
    """

    def __init__(self, task: ContractionTask, *, in_place_z: bool) -> None:
        self._task, self._backend = task, gpu(task)
        specs = [getattr(task, name) for name in task.operands]
        libraries = [spec and self._backend.library(spec.kind) for spec in specs]
        self.library = libraries[0]
        # The operands of other libraries, whose work may be on other streams.
        self.foreign = [
            (place, library)
            for place, library in enumerate(libraries)
            if library and (library is not self.library or isinstance(library, ForeignLibrary))
        ]
        # An absent operand is None, of which `bool` makes a null address.
        self._finders = [library.address if library else bool for library in libraries]
        self._foreign_out = isinstance(libraries[-1], ForeignLibrary)
        # An input overlaps `out` if its address less out's lies strictly between these bounds.
        low, high = task.result.extent
        self.bounds = []
        for place, name in enumerate(task.operands[:-1]):
            if specs[place]:
                given = task.sources[name].given
                first, last = given.extent
                layouts = {(spec.strides, spec.dtype) for spec in (given, task.result)}
                harmless = 0 if in_place_z and name == "z" and len(layouts) == 1 else None
                self.bounds.append((place, low - last, high - first, harmless))

    def addresses(self, arrays: Sequence[Any]) -> list[int]:
        """Return the arrays' addresses, then zeros for the others that a call fills in."""
        return [*map(call, self._finders, arrays), 0, 0, 0, 0]

    def separate(self, arrays: list[Any]) -> list[int]:
        """Replace by a copy each input that the caller's `out` overlaps. Return the addresses."""
        if self._foreign_out:
            self._check_writable(arrays[-1])
        addresses = self.addresses(arrays)
        out = addresses[len(arrays) - 1]
        for place, least, most, harmless in self.bounds:
            if least < (distance := addresses[place] - out) < most and distance != harmless:
                [arrays[place]] = self._backend.copies([arrays[place]])
                addresses[place] = self._finders[place](arrays[place])
                if self.foreign:  # The copy is on its own library's stream.
                    assert isinstance(self._backend, CudaBackend)
                    stream = self._backend.library(type(arrays[place])).current_stream()
                    self._backend.device.fence(stream, self.library.current_stream())
        return addresses

    @contextmanager
    def ordered(self, arrays: Sequence[Any]) -> Iterator[None]:
        """Synchronise with the streams of other libraries' operands."""
        assert isinstance(self._backend, CudaBackend)
        backend, foreign = self._backend, [arrays[place] for place, _ in self.foreign]
        with backend.device.current(), backend.ordered(foreign, self.library.current_stream()):
            yield

    def _check_writable(self, out: Any) -> None:
        interface = getattr(out, "__cuda_array_interface__", None)
        if interface["data"][1] if interface else _core.dlpack_layout(out)[2]:
            raise read_only(self._task)
