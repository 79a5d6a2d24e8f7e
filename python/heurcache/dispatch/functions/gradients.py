"""Compares the gradients that flow back from a candidate's result with the reference's.

Both get the same random gradient of their outputs. No tensor's `grad` is written.
"""

from __future__ import annotations

import math
import sys
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...model.algorithm import Untunable
from ...model.interrupts import propagate
from ...tuning import leaves
from ...tuning.verify import Tolerance

# A gradient of fewer elements has no bulk to set its scale, and its terms may cancel by chance. So
# it gets a second draw, and one match is enough.
_FEW = 16

# A gradient that is nothing but rounding errors may be this many times larger in a candidate.
_NOISIER = 32

# Not one that programs use: were the draw equal to an input, a norm's gradient would vanish.
_SEED = 0x5BD1E995

Tensors = dict[str, Any]


def recorded(result: Any, effects: Mapping[str, Any]) -> Tensors:
    """Return the outputs of a run from which gradients flow back, by where they lie."""
    torch = sys.modules.get("torch")
    if torch is None or (type(result) is np.ndarray and not effects):
        return {}
    found = _tensors({"result": result, **effects})
    return {where: tensor for where, tensor in found.items() if tensor.grad_fn is not None}


class Gradients:
    """The reference's. `values` are the private arguments of the run that gave the `outputs`."""

    def __init__(self, outputs: Tensors, values: Mapping[str, Any]) -> None:
        self._outputs = list(outputs)
        sources = _sources(outputs, values)
        if any(tensor._backward_hooks for tensor in sources.values()):
            raise Untunable("a check of its gradients would run a captured tensor's hooks")
        self._captured = {
            key: weakref.ref(tensor) for key, tensor in sources.items() if type(key) is int
        }
        draws = 1 + any(tensor.numel() < _FEW for tensor in sources.values())
        try:
            self._draws = [_backward(outputs, sources, draw) for draw in range(draws)]
            self._noise = _noise(self._draws[0], _backward(outputs, sources, 0, scale=0.7), 0.7)
        except Exception as error:
            propagate(error)
            reason = f"the reference's gradient raised {type(error).__name__}: {error}"
            raise Untunable(reason) from error

    def fault(self, outputs: Tensors, values: Mapping[str, Any], within: Tolerance) -> str | None:
        if missing := [where for where in self._outputs if where not in outputs]:
            return f"no gradient flows back from {missing[0]}"
        outputs = {where: outputs[where] for where in self._outputs}
        sources = _sources(outputs, values)
        # A tensor that the reference makes for itself ends with its run. So does a candidate's.
        ended = {key for key, tensor in self._captured.items() if tensor() is None}
        new = [k for k in sources if type(k) is int and (k in ended or k not in self._captured)]
        if len(new) <= len(ended):
            sources = {key: tensor for key, tensor in sources.items() if key not in new}
        for draw, wanted in enumerate(self._draws):
            found = _backward(outputs, sources, draw)
            wanted = {key: each for key, each in wanted.items() if key not in ended}
            if not (fault := _difference(found, wanted, within, self._noise)):
                break
        return fault


def _noise(gradients: dict[Any, Any], scaled: dict[Any, Any], scale: float) -> dict[Any, float]:
    """Return the size of each gradient that is truly zero, as that of a bias before a norm is.

    Only its rounding errors are left, and those do not scale with the gradient of the outputs.
    """
    found = {}
    for key, gradient in gradients.items():
        if gradient.numel() and not leaves.is_sparse(gradient):
            size = float(gradient.abs().max())
            change = float((gradient - scaled[key] / scale).abs().max())
            if size / 4 < change < math.inf:
                found[key] = max(size, change)
    return found


def _difference(
    found: dict[Any, Any], wanted: dict[Any, Any], tolerance: Tolerance, noise: dict[Any, float]
) -> str | None:
    for key, gradient in (found | wanted).items():
        name = key if type(key) is str else f"a captured tensor of shape {tuple(gradient.shape)}"
        if key not in found:
            return f"no gradient reaches {name}"
        where = f"the gradient of {name}"
        right = gradient if key in wanted else gradient * 0
        within = replace(tolerance, atol=tolerance.atol + _NOISIER * noise.get(key, 0))
        if fault := within.fault(leaves.leaves(found[key], where), leaves.leaves(right, where)):
            return fault
    return None


def _tensors(values: Mapping[str, Any]) -> Tensors:
    kind = sys.modules["torch"].Tensor
    return {
        where: part
        for name, value in values.items()
        if not leaves.is_flat(value)
        for where, part in leaves.parts(value, name)
        if isinstance(part, kind)
    }


def _sources(outputs: Tensors, values: Mapping[str, Any]) -> dict[str | int, Any]:
    """Return the tensors in which gradients end: by their place in the arguments, else by id."""
    names = {id(tensor): where for where, tensor in reversed(_tensors(values).items())}
    waiting = [tensor.grad_fn for tensor in outputs.values()]
    seen, found = set(waiting), {}
    while waiting:
        node = waiting.pop()
        if not node.next_functions and (tensor := getattr(node, "variable", None)) is not None:
            found[names.get(id(tensor), id(tensor))] = tensor
        earlier = [each for each, _ in node.next_functions if each is not None and each not in seen]
        seen.update(earlier)
        waiting += earlier
    return found


def _backward(
    outputs: Tensors, sources: dict[Any, Any], draw: int, scale: float = 1
) -> dict[Any, Any]:
    tensors = list(outputs.values())
    seeds = [seed.mul_(scale) for seed in _seeds(tensors, draw)]
    # The graph is kept, since it may go on into that of a captured tensor.
    found = sources and sys.modules["torch"].autograd.grad(
        tensors, list(sources.values()), seeds, retain_graph=True, allow_unused=True
    )
    return {key: each for key, each in zip(sources, found, strict=True) if each is not None}


def _seeds(outputs: Sequence[Any], draw: int) -> list[Any]:
    torch = sys.modules["torch"]
    random = torch.Generator().manual_seed(_SEED + draw)
    return [
        torch.randn(each.shape, generator=random, dtype=each.dtype, device="cpu").to(each.device)
        for each in outputs
    ]
