"""The back end of `torch.compile`."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import compress
from operator import attrgetter
from typing import Any

import torch
from torch._dynamo import callback_handler
from torch._guards import CompileContext
from torch.autograd import forward_ad

from ..dispatch.cache import Cache
from ..graph.precision import circumstances
from ._capture import Capture
from ._lowering import lower
from ._program import note
from ._watch import Watch

# Programs hold no memory of their own but their plans: they share the weights and the arena.
_MAX_PROGRAMS = 64

_REQUIRES_GRAD = attrgetter("requires_grad")


def compile_graph(module: torch.fx.GraphModule, inputs: Sequence[Any]) -> Compiled:
    """Return a function that computes what a graph from Dynamo does."""
    _size_classes.remember(CompileContext.current_compile_id())
    return Compiled(Capture(module, inputs))


def is_eager() -> bool:
    """Return whether nothing is recording or changing PyTorch's operations. Whatever does would
    not see ours: `torch.jit.trace`, for one, would keep their results as constants."""
    return not (
        torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or forward_ad._current_level >= 0
        or torch.fx._symbolic_trace.is_fx_symbolic_tracing()
    )


class _Programs(Cache):
    """The programs for one set of weights, by their sizes and circumstances."""

    watch: Watch
    references: list[weakref.ref[Any]]


class Outdated(Exception):
    """The weights are not those that a graph was captured for. Nothing has run."""


class Compiled:
    """Dynamo passes the weights as arguments, and gives all modules of one form the same graph."""

    # Whether the caller has dropped Dynamo's guards on the weights, and wants `Outdated` raised.
    guards_weights = False

    def __init__(self, capture: Capture) -> None:
        self.capture = capture
        self._by_addresses: dict[tuple[int, ...], _Programs] = {}

    def __call__(self, *arguments: Any) -> Any:
        capture = self.capture
        weights = list(compress(arguments, capture.is_weight))
        if capture.obstacle or not is_eager():
            return self._as_captured(capture.obstacle or "PyTorch is tracing it", arguments)
        # Dynamo does not check a module's tensors while its dictionaries stay the same.
        if torch.is_grad_enabled() and list(map(_REQUIRES_GRAD, weights)) != capture.requires_grad:
            return self._outdated("it needs a gradient", arguments)
        addresses = tuple(map(torch.Tensor.const_data_ptr, weights))
        programs = self._by_addresses.get(addresses)
        if programs is None or not programs.watch.holds(weights):
            if not capture.describes(weights):
                return self._outdated("its weights have changed their form", arguments)
            programs = self._renew(addresses, weights)
        case, keys = (*compress(arguments, capture.is_size), circumstances()), programs.watch.keys
        if (program := programs.get(case)) is None:
            program = programs.get_or_create(case, lambda: lower(capture, arguments, keys))
        return program(arguments)

    def _outdated(self, reason: str, arguments: Sequence[Any]) -> Any:
        if self.guards_weights:
            raise Outdated
        return self._as_captured(reason, arguments)

    def _as_captured(self, reason: str, arguments: Sequence[Any]) -> Any:
        note("graph", reason)
        return self.capture.module(*arguments)

    def _renew(self, addresses: tuple[int, ...], weights: Sequence[torch.Tensor]) -> _Programs:
        known, watch = self._by_addresses, Watch(weights)
        programs = known.get(addresses)
        if programs is None or programs.watch.keys != watch.keys:
            programs = _Programs(_MAX_PROGRAMS)
            # The packed weights go when the model does, and before an address can be reused.
            programs.references = [
                weakref.ref(tensor.untyped_storage(), lambda _: known.pop(addresses, None))
                for tensor in weights
            ]
        programs.watch = watch
        known[addresses] = programs
        return programs


class _SizeClasses:
    """With symbolic sizes, Dynamo asks which library PyTorch would use for each convolution, and
    captures anew whenever a size crosses one of those thresholds. So the libraries are off while
    it captures a function again that it has given to this back end before."""

    def __init__(self) -> None:
        self._frames: set[str] = set()
        self._flags = ExitStack()

    def remember(self, compile_id: Any) -> None:
        if self._start not in callback_handler.start_callbacks:  # `torch.compiler.reset` drops it.
            self._frames.clear()
            callback_handler.register_start_callback(self._start)
            callback_handler.register_end_callback(lambda _: self._flags.close())
        self._frames.add(str(compile_id).partition("/")[0])

    def _start(self, event: Any) -> None:
        if event.compile_id.partition("/")[0] in self._frames:
            self._flags.enter_context(torch.backends.nnpack.flags(enabled=False))
            self._flags.callback(torch._C._set_mkldnn_enabled, torch._C._get_mkldnn_enabled())
            torch._C._set_mkldnn_enabled(False)


_size_classes = _SizeClasses()
