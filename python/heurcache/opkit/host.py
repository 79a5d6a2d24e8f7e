"""Runs a kernel on NumPy arrays: views, staging, the result's memory, and an unfused epilogue."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from .. import _core
from ..model.errors import ArgumentTypeError, bad_argument
from ..model.specs import TensorSpec
from .algorithm import Bound
from .contraction.task import ContractionTask
from .memory import Transform, allocator, copier, operand_viewer, unchanged
from .quantised import Quantized, values_of
from .scales import Quantisation, Scales
from .task import TensorTask
from .types import Array


class Weights:
    """A layer's arguments, and the staged or packed forms of its arrays that plans are using.
    Plans for inputs of different sizes mostly want the same form, which is then made once."""

    def __init__(self, **arguments: Any) -> None:
        self.arguments = arguments
        self.forms: WeakValueDictionary[Hashable, Array] = WeakValueDictionary()
        self._parts: dict[Hashable, Weights] = {}

    def part(self, names: Mapping[str, str]) -> Weights:
        """Return a sub-operator's weights. `names` has the name here for each of its own."""
        arguments = {name: self.arguments[source] for name, source in names.items()}
        return self._parts.setdefault(tuple(names.items()), Weights(**arguments))

    def size(self) -> int:
        """Return the bytes of the forms in use."""
        own = sum(getattr(form, "nbytes", 0) for form in self.forms.values())
        return own + sum(part.size() for part in self._parts.values())

    def share(self, name: str, spec: TensorSpec, packing: str, form: Array) -> Array:
        """Return the one packed form of an array that needs no staging: `form`, if it is new."""
        return self.forms.setdefault((name, spec, spec, packing), form)


class HostCall:
    """Takes the arguments' arrays in the order of `task.operands`, then their `Scales` or None."""

    def __init__(
        self, operator: str, task: TensorTask, bound: Bound, weights: Weights | None = None
    ) -> None:
        self._operator, self._task = operator, task
        self._staged: TensorTask = bound.task
        self._kernel = bound.kernel.compose(weights) if bound.kernel.compose else bound.kernel
        self._ready = {
            name: self._fixed(name, weights)
            for name in task.operands
            if weights and name in weights.arguments and getattr(self._staged, name)
        }
        self._run: Callable[..., Array] | None = None

    def native(
        self,
        positions: Mapping[str, int],
        slow: Callable[..., Any],
        quantisation: Quantisation | None,
    ) -> _core.NativeCall | None:
        """Return a call with no Python in it, or None if this one needs some. `positions` gives
        each operand's place among the arguments; `slow` serves the calls that it cannot."""
        task, staged = self._task, self._staged
        if not self._kernel.native or not staged.fused:
            return None
        operands: list[Any] = []
        for name in task.operands:
            spec = getattr(staged, name)
            if name in self._ready:
                operands.append(self._ready[name])
            elif spec is not getattr(task, name) or self._packs(name):
                return None
            else:
                operands.append(spec and (positions[name], *task.sources[name]))
        return _core.NativeCall(self._kernel.native, operands, slow, quantisation)

    def __call__(self, *arguments: Any) -> Array:
        # Built on first use, since a plan that has a native call may never need it.
        if self._run is None:
            self._run = self._build()
        return self._run(*arguments)

    def _build(self) -> Callable[..., Array]:
        operator, allocate, fill = self._operator, allocator(self._task.result), self._filler()

        def call(*arguments: Any) -> Array:
            *inputs, out, scales = arguments
            if TensorSpec in map(type, arguments):
                raise ArgumentTypeError(
                    f"{operator}: a call needs arrays; a TensorSpec has no data"
                )
            if out is None:
                out = allocate()
            elif not out.flags.writeable:
                raise bad_argument(operator, "out.flags.writeable", False, "True")
            elif any(array is not None and np.may_share_memory(out, array) for array in inputs):
                spare = allocate()
                fill(inputs, spare, scales)
                np.copyto(out, spare)
                return out  # type: ignore[no-any-return]
            fill(inputs, out, scales)
            return out  # type: ignore[no-any-return]

        return call

    def _filler(self) -> Callable[[list[Any], Array, Scales | None], None]:
        task, staged = self._task, self._staged
        loaders = [self._operand(name) for name in task.operands[:-1]]
        view_out = operand_viewer(task, "out")
        allocate_sums = None if staged.out is task.out else allocator(staged.out)
        run = self._kernel.run or self._native_run()
        pack = self._kernel.pack if task.packed and task.weights not in self._ready else None
        weights = task.operands.index(task.weights) if task.weights else 0
        addends = [
            (task.operands.index(name), operand_viewer(task, name)) if getattr(task, name) else None
            for name in task.addends
        ]

        # Whether a call warns of an overflow must not depend on which algorithm serves it.
        @np.errstate(all="ignore")
        def fill(inputs: list[Any], out: Array, scales: Scales | None) -> None:
            operands = [load(array) for load, array in zip(loaders, inputs, strict=True)]
            if pack:
                operands[weights] = pack(operands[weights], scales.w_zero if scales else None)
            target = view_out(out)
            sums = allocate_sums() if allocate_sums else target
            run(*operands, sums, scales)
            if not staged.fused:
                views = [addend and addend[1](inputs[addend[0]]) for addend in addends]
                task.finish(sums, views, target, scales)
            elif allocate_sums:
                np.copyto(target, sums, casting="unsafe")

        return fill

    def _operand(self, name: str) -> Transform:
        """Return a function from an argument to what the kernel takes for it."""
        if name in self._ready or not getattr(self._staged, name):
            constant = self._ready.get(name)
            return lambda array: constant
        return self._loader(name)

    def _loader(self, name: str) -> Transform:
        view, spec = operand_viewer(self._task, name), getattr(self._staged, name)
        if spec is getattr(self._task, name):
            return view
        copy = copier(spec)
        return copy if view is unchanged else lambda array: copy(view(array))

    def _packs(self, name: str) -> bool:
        return bool(self._kernel.pack and self._task.packed and name == self._task.weights)

    def _fixed(self, name: str, weights: Weights) -> Any:
        """Return what the kernel takes for one of a layer's arrays."""
        task, argument = self._task, weights.arguments[name]
        pack = self._kernel.pack if self._packs(name) else None
        packing = getattr(self._kernel.native, "packed_format", None) if pack else "staged"
        key = name, getattr(task, name), getattr(self._staged, name), packing
        if (form := weights.forms.get(key)) is None:
            form = self._loader(name)(values_of(argument))
            if pack:
                zeros = None
                if isinstance(argument, Quantized) and isinstance(task, ContractionTask):
                    channels = task.out.shape[task.channel_axis]
                    zeros = np.full(channels, argument.qtype.zero_point, np.int32)
                form = pack(form, zeros)
            if packing:
                weights.forms[key] = form
        return form

    def _native_run(self) -> Callable[..., Any]:
        specs = [getattr(self._staged, name) for name in self._staged.operands]
        operands = [spec and (place, spec, 0) for place, spec in enumerate(specs)]
        return _core.NativeCall(self._kernel.native, operands)
