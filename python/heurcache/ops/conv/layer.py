"""`Conv2d`: a convolution that owns its weights, so that it can pack them once."""

from __future__ import annotations

import inspect
import sys
from typing import Any

import numpy as np

from ... import _core
from ...arrays.coercion import as_array
from ...arrays.layout import spec_of
from ...backends import for_device
from ...dispatch.dispatcher import Dispatcher
from ...model.algorithm import Plan, Runner
from ...model.problem import Problem
from ...model.settings import current
from ...model.specs import TensorSpec
from ...opkit import runner
from ...opkit.activations import Activation
from ...opkit.definition import coerce
from ...opkit.host import Weights
from ...opkit.quantised import Quantized
from ...opkit.types import native
from . import analysis
from .operator import conv_bias, definition

_NAME = "Conv2d"
_SIGNATURE = inspect.signature(lambda x, z=None, out=None: None)
_POSITIONS = {name: place for place, name in enumerate(_SIGNATURE.parameters)}


class Conv2d(Dispatcher):
    """A convolution layer: `layer(x, z=None, out=None)` is `conv_bias` with these arguments.

    It keeps a detached copy of `w` and `bias`, and packs `w` once for each algorithm in use.
    """

    _allows_route = True

    def __init__(
        self,
        w: Any,
        bias: Any = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        *,
        activation: Activation = None,
        layout: str = "NCHW",
        flip: bool = False,
        out_dtype: Any = None,
    ) -> None:
        modes = dict.fromkeys(_POSITIONS, _core.OPERAND)
        super().__init__(definition, _SIGNATURE, modes, parent=conv_bias)
        self._title = _NAME
        self._weights = Weights(w=_own("w", w), bias=_own("bias", bias), out_dtype=out_dtype)
        options = {
            "stride": stride,
            "padding": padding,
            "dilation": dilation,
            "groups": groups,
            "layout": layout,
            "flip": flip,
            "activation": activation,
        }
        # Through the key, so that the layer holds values and not the caller's lists.
        self._template = conv_bias.problem(TensorSpec(()), **self._weights.arguments, **options)
        self._options = {name: self._template.values[name] for name in options}
        analysis.check_layer(_NAME, self._template.values)

    def _coerce(self, name: str, value: Any) -> Any:
        return coerce(_NAME, name, value)

    def _problem(self, key: Any) -> Problem:
        described = dict(zip(_POSITIONS, key.values(), strict=True))
        problem = self._template.with_values(**described, packed=True)
        definition.describe(_NAME, problem, current())  # So that errors name the layer.
        return problem

    def _runner(self, plan: Plan) -> Runner:
        return runner.build(_NAME, plan, _POSITIONS, self._weights)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (type(self), {**self._weights.arguments, **self._options})

    def __repr__(self) -> str:
        parameters = inspect.signature(Conv2d.__init__).parameters
        shown = [
            f"{name}={value!r}"
            for name, value in self._template.values.items()
            if name in parameters and value is not None and value != parameters[name].default
        ]
        return f"Conv2d({', '.join(shown)})"


def _restore(kind: type[Conv2d], arguments: dict[str, Any]) -> Conv2d:
    layer = kind.__new__(kind)
    Conv2d.__init__(layer, **arguments)
    return layer


def _own(name: str, value: Any) -> Any:
    """Return a dense copy on the same device, and on the CPU as a NumPy array."""
    if value is None:
        return None
    if isinstance(value, Quantized):
        return Quantized._unchecked(_own(name, value.values), value.qtype, value._axis)
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        value = value.detach()
    array = as_array(_NAME, name, value)
    spec = spec_of(array)
    backend = for_device(spec.device)
    host = np.array(backend.to_host(array), native(spec.dtype), order="C")
    if spec.device == "cpu":
        return host
    copy = backend.empty(TensorSpec(spec.shape, host.dtype, device=spec.device, kind=spec.kind))
    backend.assign(copy, host)
    return copy
