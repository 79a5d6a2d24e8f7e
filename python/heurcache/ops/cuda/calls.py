"""Runs a kernel on the caller's arrays: allocation, overlap, streams and the trip from the host."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ... import _core
from ...algorithm import Choice
from ...backends import for_device
from ...backends.cuda.base import GpuBackend
from ...backends.cuda.driver import FORK_MESSAGE
from ...backends.cuda.libraries import PYCUDA, ForeignLibrary
from ...backends.cuda.pycuda_backend import CudaBackend
from ...errors import DeviceError, bad_argument
from ...problem import TensorSpec
from ..algorithm import Bound
from ..kinds import like
from ..task import TensorTask
from .program import DeviceKernel
from .resident import Resident
from .work import QUANT, RESIDENT, WORKSPACE

# Takes a task's operands in order, and then the scales. It returns `out`, or a new array for None.
Call: TypeAlias = Callable[..., Any]


class ArrayKernel(NamedTuple):
    """Solves a task from the caller's arrays. `out` overlaps none of the others."""

    run: Call


def gpu(task: TensorTask) -> GpuBackend:
    assert isinstance(task.backend, GpuBackend)
    return task.backend


def call(choice: Choice, weights: Any) -> Call:
    """Return a call of the choice. A layer passes its `weights` to each call as well."""
    task, kernel = choice.task, choice.kernel
    if isinstance(kernel, DeviceKernel):
        on_device = by_address(task, kernel)
    else:
        run = _on_views(task, kernel) if isinstance(kernel, Bound) else kernel.run
        on_device = _by_array(task, run)
    return _round_trip(task, on_device) if task.result.device == "cpu" else on_device


def result_allocator(task: TensorTask) -> Callable[[], Any]:
    return gpu(task).library(task.out.kind).allocator(task.result)


def viewer(task: TensorTask, name: str, spec: TensorSpec | None = None) -> Callable[[Any], Any]:
    """Return a function from an argument to the task's view of it, or to `spec` in its place."""
    spec = spec or getattr(task, name)
    if spec is None:
        return lambda array: None
    given, offset = task.sources[name]
    if (given.shape, given.strides, offset) == (spec.shape, spec.strides, 0):
        return lambda array: array
    view = gpu(task).library(spec.kind).view
    return lambda array: view(array, spec, offset)


class _Arguments:
    """Finds a call's addresses, and keeps `out` from spoiling inputs that are still to be read."""

    def __init__(self, task: TensorTask, in_place_z: bool) -> None:
        self._task, self._backend = task, gpu(task)
        specs = [getattr(task, name) for name in task.operands]
        self.libraries = [spec and self._backend.library(spec.kind) for spec in specs]
        self._finders = [library.address if library else _null for library in self.libraries]
        self._foreign_out = isinstance(self.libraries[-1], ForeignLibrary)
        # An input overlaps `out` if its address less out's lies strictly between these bounds.
        low, high = task.result.extent
        self._bounds = []
        for place, name in enumerate(task.operands[:-1]):
            if specs[place]:
                given = task.sources[name].given
                first, last = given.extent
                # Our kernels read each element of z just before they write the same one of out.
                layouts = {(spec.strides, spec.dtype) for spec in (given, task.result)}
                harmless = 0 if in_place_z and name == "z" and len(layouts) == 1 else None
                self._bounds.append((place, low - last, high - first, harmless))

    def addresses(self, arrays: Sequence[Any]) -> list[int]:
        return [find(array) for find, array in zip(self._finders, arrays, strict=True)]

    def separate(self, arrays: list[Any]) -> list[int]:
        """Replace by a copy each input that the caller's `out` overlaps. Return the addresses."""
        if self._foreign_out:
            self._check_writable(arrays[-1])
        addresses = self.addresses(arrays)
        out = addresses[-1]
        for place, least, most, harmless in self._bounds:
            if least < (distance := addresses[place] - out) < most and distance != harmless:
                [arrays[place]] = self._backend.copies([arrays[place]])
                addresses[place] = self._finders[place](arrays[place])
        return addresses

    def _check_writable(self, out: Any) -> None:
        interface = getattr(out, "__cuda_array_interface__", None)
        if interface["data"][1] if interface else _core.dlpack_layout(out)[2]:
            raise _read_only(self._task)


def _read_only(task: TensorTask) -> Exception:
    return bad_argument(task.problem.operator, "out", "read-only", "a writable array")


def _null(array: None) -> int:
    return 0


def by_address(task: TensorTask, kernel: DeviceKernel) -> Call:
    backend = task.backend
    assert isinstance(backend, CudaBackend)
    device, arguments = backend.device, _Arguments(task, in_place_z=True)
    driver, push, pop = device.driver, device.context.push, device.context.pop
    allocate, run, resident = result_allocator(task), kernel.run, Resident(task, kernel)
    library = arguments.libraries[0]
    # Work goes on the first array's stream. Those of other libraries' arrays are ordered with it.
    strangers = [
        (place, other)
        for place, other in enumerate(arguments.libraries)
        if other and (other is not library or isinstance(other, ForeignLibrary))
    ]
    plain = not (strangers or kernel.workspace or kernel.setup or task.types.quantised)

    def run_in_full(arrays: Sequence[Any], addresses: list[int], scales: Any, stream: int) -> None:
        with ExitStack() as stack:
            for other in {other.stream_of(arrays[place]) for place, other in strangers}:
                stack.enter_context(device.between(other, stream))
            if kernel.workspace:
                lent = library.workspace(kernel.workspace, task.settings.workspace_limit)
                addresses[WORKSPACE] = stack.enter_context(lent)
            if scales:
                addresses[QUANT] = resident.scales(scales, stream, stack)
            if kernel.setup:
                addresses[RESIDENT] = resident.weights(addresses, stream, stack)
            run(addresses, stream)

    def launch(*operands: Any) -> Any:
        if driver.forked:
            raise DeviceError(FORK_MESSAGE)
        *arrays, scales = operands
        if arrays[-1] is None:
            arrays[-1] = allocate()
            addresses = arguments.addresses(arrays)
        else:
            addresses = arguments.separate(arrays)
        addresses += (0, 0, 0, 0)
        push()
        try:
            if plain:
                run(addresses, library.current_stream())
            else:
                run_in_full(arrays, addresses, scales, library.current_stream())
        finally:
            pop()
        return arrays[-1]

    return launch


def _by_array(task: TensorTask, run: Call) -> Call:
    arguments = _Arguments(task, in_place_z=False)

    def separated(*operands: Any) -> Any:
        if operands[-2] is None:
            return run(*operands)
        *arrays, scales = operands
        arguments.separate(arrays)
        return run(*arrays, scales)

    return separated


def _on_views(task: TensorTask, bound: Bound) -> Call:
    """Adapt a user's algorithm, which takes its operands in normal form and `out` allocated."""
    allocate, run = result_allocator(task), bound.kernel.run
    viewers = [viewer(task, name) for name in task.operands]
    assert run

    def on_views(*operands: Any) -> Any:
        *arrays, scales = operands
        if arrays[-1] is None:
            arrays[-1] = allocate()
        run(*(view(array) for view, array in zip(viewers, arrays, strict=True)), scales)
        return arrays[-1]

    return on_views


def _round_trip(task: TensorTask, on_device: Call) -> Call:
    """Return a call on host arrays. Their copies keep their strides, as the plan expects."""
    backend, to_host = gpu(task), for_device("cpu").to_host
    copies = {
        name: dataclasses.replace(given, device=backend.device_name, kind=PYCUDA)
        for name, (given, _) in task.sources.items()
    }

    def upload(name: str, array: Any) -> Any:
        copy = backend.empty(copies[name])
        backend.assign(copy, to_host(array))
        return copy

    def round_trip(*operands: Any) -> Any:
        *inputs, out, scales = operands
        if out is not None and not to_host(out).flags.writeable:
            raise _read_only(task)
        named = zip(task.operands, inputs, strict=False)
        uploaded = [None if array is None else upload(name, array) for name, array in named]
        result = backend.to_host(on_device(*uploaded, None, scales))
        if out is None:
            return like(inputs[0], result)
        np.copyto(to_host(out), result)
        return out

    return round_trip
