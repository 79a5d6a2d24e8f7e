"""Runs a network's steps, natively where their plans allow.

A step is a call of its layer. Once that call has an entry in the plan cache, and the entry's runner
is a native kernel, the sequence runs it without Python. The sequence stops at any other step, and
at one whose entry is due for review or whose kernel declines. That step is then called as a user
would call it, so tuning, recording and falling back need nothing here.
"""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _core
from ..dispatch.cache import Cache
from ..model.settings import current
from ..opkit.types import Array
from ..planner.pins import path_of
from . import arena
from .layer import Layer, shared
from .layout import Buffer, Place, Step
from .nodes import Node, Shape

_MAX_SETTINGS = 8


class Timing(NamedTuple):
    """One step of one call. `label` is the front end's name for it."""

    label: str
    operator: str
    shape: Shape
    algorithm: str
    origin: str
    native: bool
    seconds: float


class _Operand(NamedTuple):
    """A place in one of a call's blocks of memory. The offset and the strides count bytes."""

    block: int
    offset: int
    shape: Shape
    strides: Shape
    dtype: Any

    def view(self, blocks: Sequence[Array]) -> Array:
        memory = _core.bytes_of(blocks[self.block])
        return np.ndarray(self.shape, self.dtype, memory, self.offset, self.strides)


class Schedule:
    """Takes an array for each of `arguments`: the inputs, which have no negative stride, and the
    results to fill."""

    def __init__(
        self,
        steps: Sequence[Step],
        layers: Mapping[Node, Layer],
        arguments: Sequence[Buffer],
        constants: Mapping[Buffer, Array],
    ) -> None:
        blocks = {buffer: index for index, buffer in enumerate([*arguments, *constants])}
        offsets, self._size = arena.plan(steps, blocks)

        def locate(place: Place) -> _Operand:
            buffer, size = place.buffer, place.buffer.dtype.itemsize
            offset = offsets.get(buffer, 0) + place.offset * size
            strides = tuple(stride * size for stride in place.strides)
            block = blocks.get(buffer, len(blocks))
            return _Operand(block, offset, place.shape, strides, buffer.dtype)

        copy = shared("copy", lambda: Layer("elementwise", ["a"], {}, {}))
        self._labels = [step.node.label if step.node else "" for step in steps]
        self._layers = [layers[step.node] if step.node else copy for step in steps]
        self._operands = [
            [*(locate(step.operands[name]) for name in layer.operands), locate(step.out)]
            for step, layer in zip(steps, self._layers, strict=True)
        ]
        self._constants = tuple(constants.values())
        self._arenas = shared("arenas", arena.Arenas)
        self._sequences = Cache(_MAX_SETTINGS)
        self._unplanned = _core.KernelSequence([None] * len(steps), self._operands)

    def __call__(self, arrays: Sequence[Array], timings: list[Timing] | None = None) -> None:
        settings, memory = current(), self._arenas.take(self._size)
        blocks = (*arrays, *self._constants, memory)
        sequence = self._sequences.get(id(settings), (settings, self._unplanned))[1]
        try:
            if timings is not None:
                entries = self._time(sequence, blocks, timings)
            elif (stop := sequence.run(blocks, 0, len(self._layers))) == len(self._layers):
                return
            else:
                entries = self._finish(sequence, blocks, stop)
        finally:
            self._arenas.give_back(memory)
        if entries != sequence.entries:
            self._sequences.put(
                id(settings), (settings, _core.KernelSequence(entries, self._operands))
            )

    def _finish(
        self, sequence: _core.KernelSequence, blocks: tuple[Array, ...], stop: int
    ) -> list[Any]:
        """Run the steps from the one at which the sequence stopped. Return the latest entries."""
        entries = list(sequence.entries)
        while stop < len(entries):
            entries[stop] = self._call(stop, blocks)
            stop = sequence.run(blocks, stop + 1, len(entries))
        return entries

    def _call(self, step: int, blocks: Sequence[Array]) -> Any:
        arrays = [operand.view(blocks) for operand in self._operands[step]]
        self._layers[step](*arrays)
        return self._layers[step].entry(arrays)

    def _time(
        self, sequence: _core.KernelSequence, blocks: tuple[Array, ...], timings: list[Timing]
    ) -> list[Any]:
        entries, measured = list(sequence.entries), []
        for step in range(len(entries)):
            start = time.perf_counter()
            if not (native := sequence.run(blocks, step, step + 1) > step):
                entries[step] = self._call(step, blocks)
            measured.append((native, time.perf_counter() - start))
        for step, (layer, entry) in enumerate(zip(self._layers, entries, strict=True)):
            operands = self._operands[step]
            plan = getattr(entry, "plan", None) or layer.plan([x.view(blocks) for x in operands])
            described = self._labels[step], layer.summary, operands[-1].shape
            timings.append(Timing(*described, path_of(plan), plan.origin, *measured[step]))
        return entries
