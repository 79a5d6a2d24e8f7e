"""The `forward` of a module that holds convolutions: fused where that gives the same result."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from types import MethodType
from typing import Any

import torch
from torch import nn
from torch.nn.modules import module as _modules

from ._fusion import fuse
from ._graph import Program
from ._layers import is_eager
from ._tracing import Tracer
from ._watch import Watch

_log = logging.getLogger("heurcache")

# A module that is changed before each of this many calls in a row is not worth tracing.
_MAX_RETRACES = 8


@dataclass
class _Trace:
    watch: Watch
    program: Program | None


class Forward:
    """Set on a module as its `forward`. Copies and pickles hold only the module, and trace anew."""

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self._traces: dict[int, _Trace] = {}
        self._retraces = 0

    @property
    def __wrapped__(self) -> Any:
        """The class's `forward`. Under this name, `inspect.signature` finds it."""
        return MethodType(type(self._module).forward, self._module)

    @property
    def __code__(self) -> Any:
        """`torch.export` reads this."""
        return self.__wrapped__.__code__

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_eager() and not kwargs and _are_ordinary(args) and (run := self._program(len(args))):
            return run(*args)
        return self.__wrapped__(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return Forward, (None,), {"_module": self._module}

    def _program(self, count: int) -> Program | None:
        if self._retraces >= _MAX_RETRACES:
            return None
        trace = self._traces.get(count)
        if trace is not None and trace.watch.holds():
            self._retraces = 0
            return trace.program
        self._retraces += 1
        watch, name = Watch(), type(self._module).__name__
        nodes = Tracer(watch, _acts_for).trace(self._module, count)
        _log.debug("accelerate: %s %s", name, "is traced" if nodes else "cannot be traced")
        trace = self._traces[count] = _Trace(watch, Program(fuse(nodes)) if nodes else None)
        return trace.program


def _acts_for(forward: Any, module: nn.Module) -> bool:
    return type(forward) is Forward and forward._module is module


def _are_ordinary(args: tuple[Any, ...]) -> bool:
    """Return whether these are all CPU tensors, in a call that no global hook wants to see."""
    return not (_modules._global_forward_hooks or _modules._global_forward_pre_hooks) and all(
        type(x) is torch.Tensor and x.is_cpu and not (x.requires_grad and torch.is_grad_enabled())
        for x in args
    )
