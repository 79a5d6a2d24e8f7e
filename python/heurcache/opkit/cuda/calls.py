"""Runs a kernel on the caller's arrays, or on copies of them if they are in host memory."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..._core import DeviceCall, Launches, like
from ...arrays.gpu import PYCUDA
from ...backends import for_device
from ...backends.cuda.pycuda_backend import CudaBackend
from ...model.algorithm import Plan
from ..algorithm import Bound
from ..contraction.task import ContractionTask
from .operands import Operands, gpu, read_only, result_allocator, viewer
from .program import DeviceKernel
from .resident import Resident
from .work import WORKSPACE

# Takes a task's operands in order, and then the scales. It returns `out`, or a new array for None.
Call: TypeAlias = Callable[..., Any]


class ArrayKernel(NamedTuple):
    """Solves a task from the caller's arrays. `out` overlaps none of the others."""

    run: Call


def call(plan: Plan) -> Call:
    """Return a call of the plan. A layer has its own, which packs its weights at first use."""
    task, kernel = plan.task, plan.kernel
    if isinstance(kernel, DeviceKernel):
        on_device = by_address(task, kernel)
    else:
        run = _on_views(task, kernel) if isinstance(kernel, Bound) else kernel.run
        on_device = _by_array(task, run)
    return _round_trip(task, on_device) if task.result.device == "cpu" else on_device


def by_address(task: ContractionTask, kernel: DeviceKernel) -> Call:
    operands = Operands(task, in_place_z=True)
    return _in_order(operands, _ByAddress(task, kernel, operands))


class _ByAddress:
    def __init__(self, task: ContractionTask, kernel: DeviceKernel, operands: Operands) -> None:
        assert isinstance(task.backend, CudaBackend)
        self.task, self.kernel, self.operands = task, kernel, operands
        self.allocate, self.resident = result_allocator(task), Resident(task, kernel)
        self._device = task.backend.device

    def __call__(self, *arguments: Any) -> Any:
        *arrays, scales = arguments
        operands, library, resident = self.operands, self.operands.library, self.resident
        run, workspace, setup, _ = self.kernel
        with self._device.driver.current(self._device.ordinal):
            if arrays[-1] is None:
                arrays[-1] = self.allocate()
                addresses = operands.addresses(arrays)
            else:
                addresses = operands.separate(arrays)
            stream, borrowed, held = library.current_stream(), None, []
            try:
                if workspace:
                    borrowed, addresses[WORKSPACE] = library.borrow(workspace)
                if scales:
                    held.append(resident.scales(addresses, stream, scales))
                if setup:
                    held.append(resident.weights(addresses, stream))
                run(addresses, stream)
            finally:
                if borrowed is not None:
                    library.give_back(borrowed, self.task.settings.workspace_limit)
        return arrays[-1]


def native(
    call: Call, positions: Mapping[str, int], fixed: Mapping[str, Any], slow: Call
) -> DeviceCall | None:
    """Return a runner that needs no Python for a call's launches, if they are all that it has."""
    if not isinstance(call, _ByAddress) or call.task.types.quantised:
        return None
    task, kernel = call.task, call.kernel
    if not isinstance(kernel.run, Launches):
        return None
    places = {**positions, **fixed}
    return DeviceCall(
        kernel.run,
        [places[name] if getattr(task, name) else None for name in task.operands],
        call.operands.bounds,
        call.operands.library,
        call.allocate,
        slow,
        resident=call.resident if kernel.setup else None,
        workspace=kernel.workspace,
        limit=task.settings.workspace_limit,
    )


def _by_array(task: ContractionTask, run: Call) -> Call:
    operands = Operands(task, in_place_z=False)

    def separated(*arguments: Any) -> Any:
        if arguments[-2] is None:
            return run(*arguments)
        *arrays, scales = arguments
        operands.separate(arrays)
        return run(*arrays, scales)

    return _in_order(operands, separated)


def _in_order(operands: Operands, run: Call) -> Call:
    def ordered(*arguments: Any) -> Any:
        with operands.ordered(arguments):
            return run(*arguments)

    return ordered if operands.foreign else run


def _on_views(task: ContractionTask, bound: Bound) -> Call:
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


def _round_trip(task: ContractionTask, on_device: Call) -> Call:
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
            raise read_only(task)
        named = zip(task.operands, inputs, strict=False)
        uploaded = [None if array is None else upload(name, array) for name, array in named]
        result = backend.to_host(on_device(*uploaded, None, scales))
        if out is None:
            return like(inputs[0], result)
        np.copyto(to_host(out), result)
        return out

    return round_trip
