"""What `accelerate` sets on modules: each is captured when it is called from outside a capture."""

from __future__ import annotations

import logging
import weakref
from collections.abc import Callable, Sequence
from itertools import compress, count
from types import FunctionType, MethodType
from typing import Any

import torch
from torch import nn
from torch._dynamo import config, disable, optimize
from torch._dynamo.eval_frame import skip_code
from torch._dynamo.exc import TorchDynamoException, Unsupported
from torch.compiler import is_dynamo_compiling
from torch.nn.modules import module as _modules

from ..model.interrupts import propagate
from ._backend import Outdated, compile_graph, is_eager
from ._program import note
from ._seal import Seal

_log = logging.getLogger("heurcache")

# A module that is changed before each of this many calls in a row is not worth capturing.
_MAX_CAPTURES_IN_A_ROW = 6
_MAX_CAPTURES = 32
# Any change breaks a seal. After this many, Dynamo's guards tell the changes that matter.
_MAX_SEALS = 2

_serials = count()
_settings = {
    "skip_nnmodule_hook_guards": False,
    "skip_tensor_guards_with_matching_dict_tags": False,
    "allow_unspec_int_on_nn_module": True,
    "record_runtime_overhead": False,
    # A tensor with a weak reference cannot be swapped, as `load_state_dict` and `to` may do.
    "invalidate_compile_context_weakrefs": True,
}
_whole = config._make_closure_patcher(**_settings, suppress_errors=False)
_in_parts = config._make_closure_patcher(**_settings, suppress_errors=True)


def _call_forward(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    return type(module).forward(module, *args, **kwargs)


class _Capture:
    """Dynamo's function for one module. A `whole` one raises before it has run anything, unless
    `forward` is a single graph."""

    def __init__(self, whole: bool, seal: Seal | None = None) -> None:
        self.whole, self.seal, self.in_a_row = whole, seal, 0
        # For each graph, the ids of its weights. The garbage collector cannot see that Dynamo
        # holds the functions below, so they must not hold the model.
        graphs = self._graphs = list[set[int]]()
        sealed: Any = seal and weakref.proxy(seal)

        def backend(graph: torch.fx.GraphModule, inputs: list[Any]) -> Callable[..., Any]:
            compiled = compile_graph(graph, inputs)
            compiled.guards_weights = sealed is not None and not compiled.capture.obstacle
            weights = compress(inputs, compiled.capture.is_weight)
            graphs.append(set(map(id, weights if compiled.guards_weights else ())))
            return compiled

        def keep(guards: Sequence[Any]) -> Any:
            return sealed.needed(guards, graphs[-1] if graphs else set())

        # Dynamo files what it has captured, and which sizes vary, under the function's code.
        name = f"forward_{next(_serials)}"
        code = _call_forward.__code__.replace(co_name=name, co_qualname=name)
        function = FunctionType(code, {"__name__": __name__, "__builtins__": __builtins__})
        options = {"error_on_graph_break": whole, "recompile_limit": _MAX_CAPTURES}
        # Parts are filed under the model's own code. Unless kept apart, they would use up the limit
        # of `torch.compile`, and a part that Dynamo gave up on would be lost to the whole process.
        options["isolate_recompiles"] = not whole
        self._function = optimize(backend, guard_filter_fn=seal and keep, **options)(function)

    def __call__(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        before, restore = len(self._graphs), (_whole if self.whole else _in_parts)()
        try:
            return self._function(module, *args, **kwargs)
        finally:
            restore()
            self.in_a_row = self.in_a_row + 1 if len(self._graphs) > before else 0


class Forward:
    """Set on a module as its `forward`. Copies and pickles hold only the module."""

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self._capture: _Capture | None = None
        self._seals = 0
        # The submodules' hooks that keep it from being captured whole.
        self._hooks: list[dict[int, Any]] = []

    @property
    def __wrapped__(self) -> Any:
        """The class's `forward`. Under this name, `inspect.signature` finds it."""
        return MethodType(type(self._module).forward, self._module)

    @property
    def __code__(self) -> Any:
        """`torch.export` reads this."""
        return self.__wrapped__.__code__

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling() and not _drops_padding(self._module, args, kwargs):
            return _call_forward(self._module, *args, **kwargs)
        return self._run(args, kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return Forward, (None,), {"_module": self._module}

    @disable  # type: ignore[untyped-decorator]
    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        module, capture = self._module, self._capture
        if reason := _obstacle((*args, *kwargs.values())):
            return self._as_written(reason, args, kwargs)
        if _drops_padding(module, args, kwargs):
            return self._as_written("it leaves out the padding, by nested tensors", args, kwargs)
        if capture is None or self._is_outdated(capture):
            seal = Seal(module, "module") if self._seals < _MAX_SEALS else None
            capture = self._capture = _Capture(True, seal)
            self._hooks, self._seals = [], self._seals + 1
        if capture.in_a_row >= _MAX_CAPTURES_IN_A_ROW:
            return self._as_written("it changes before every call", args, kwargs)
        try:
            return capture(module, args, kwargs)
        except Outdated:
            self._capture = None
            return self._run(args, kwargs)
        except TorchDynamoException as error:
            propagate(error)
            if not capture.whole:
                raise
            reason = str(error).partition("\n")[0]
            breaks = isinstance(error, Unsupported) and error.gb_type != "Observed exception"
        # After any other error the input may be at fault, and then this raises PyTorch's own.
        result = None if breaks else self._as_written(reason, args, kwargs)
        _log.debug("accelerate: %s is captured in parts: %s", type(module).__name__, reason)
        hooks = [own for child in list(module.modules())[1:] for own in _hooks_of(child) if own]
        self._capture, self._hooks, self._seals = _Capture(whole=False), hooks, 0
        return self._run(args, kwargs) if breaks else result

    def _is_outdated(self, capture: _Capture) -> bool:
        if capture.seal:
            return not capture.seal.holds()
        return bool(self._hooks) and not any(self._hooks)

    def _as_written(self, reason: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        note(type(self._module).__name__, reason)
        return _call_forward(self._module, *args, **kwargs)


class Call:
    """Takes the calls of a submodule, by the attribute that `nn.Module.compile` sets. Dynamo does
    not look there unless the submodule has hooks, so a parent's capture has nothing more to check.
    """

    def __init__(self, module: nn.Module) -> None:
        self.__setstate__({"_module": module})

    def __getstate__(self) -> dict[str, Any]:
        return {"_module": self._module}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._module: nn.Module = state["_module"]
        self._forward = Forward(self._module)
        # PyTorch leaves the first out of copies and pickles. The second puts it back.
        vars(self._module).update(_compiled_call_impl=self, _heurcache_call=self)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        module = self._module
        if is_dynamo_compiling() and not (module._forward_hooks or module._forward_pre_hooks):
            return module._call_impl(*args, **kwargs)
        return self._run(args, kwargs)

    @disable  # type: ignore[untyped-decorator]
    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Hooks run as written: one that keeps what it sees would make each call a new capture."""
        module = self._module
        if any(_hooks_of(module)):
            vars(module).setdefault("forward", self._forward)
        if "forward" in vars(module) or _obstacle((*args, *kwargs.values())):
            return module._call_impl(*args, **kwargs)
        return self._forward._run(args, kwargs)


# Between the parts of a capture, Dynamo would take these for the model's code.
skip_code(Forward.__call__.__code__)
skip_code(Call.__call__.__code__)


def _hooks_of(module: nn.Module) -> tuple[dict[int, Any], ...]:
    backward = module._backward_hooks, module._backward_pre_hooks
    return module._forward_hooks, module._forward_pre_hooks, *backward


def may_drop_padding(module: nn.Module) -> bool:
    """Such an encoder gives zeros at padded positions, and other values once it is captured."""
    encodes = type(module).forward is nn.TransformerEncoder.forward
    return encodes and getattr(module, "use_nested_tensor", False)


def _drops_padding(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    padding = args[2] if len(args) > 2 else kwargs.get("src_key_padding_mask")
    return padding is not None and may_drop_padding(module)


def _obstacle(arguments: tuple[Any, ...]) -> str | None:
    """Return why a call is not worth capturing, else None."""
    if not is_eager():
        return "PyTorch is tracing or transforming the call"
    if _modules._has_any_global_hook():
        return "a global hook must see every module"
    for x in arguments:
        if isinstance(x, torch.Tensor):
            if type(x) not in (torch.Tensor, nn.Parameter) or not x.is_cpu or x.is_nested:
                return "an argument is not a plain tensor on the CPU"
            if x.requires_grad and torch.is_grad_enabled():
                return "it needs a gradient"
    return None
