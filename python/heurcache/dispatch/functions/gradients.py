"""Compares the gradients that flow back from a candidate's result with the reference's.

Both get the same random gradient of their outputs. No tensor's `grad` is written. A call cannot
know whether `create_graph=True` will follow, so the gradients' own gradients are compared too.
"""

from __future__ import annotations

import math
import sys
import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...model.algorithm import Untunable
from ...model.interrupts import propagate, suppress
from ...tuning import leaves
from ...tuning.verify import Tolerance

# A gradient of fewer elements has no bulk to set its scale, and its terms may cancel by chance. So
# it gets a second draw, and one match is enough.
_FEW = 16

# A gradient that is nothing but rounding errors may be this many times larger in a candidate.
_NOISIER = 32

# Second derivatives lose more digits, and a wrong one lacks a whole term. So they may be off by
# this many square roots of the precision, as a share of the largest, up to the limit.
_ROOTS, _MOST_SHARE = 8, 0.1
_ROUNDINGS = 8  # Where terms cancel, they may be off by this many of the reference's own errors.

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
        self._second: tuple[dict[Any, Any], dict[Any, float]] | None = None
        with suppress(Exception):  # Then no program differentiates the reference twice.
            self._second = _second_order(outputs, sources) if sources else None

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
        if fault or self._second is None:
            return fault
        return self._second_fault(outputs, sources, within) if not ended else None

    def _second_fault(
        self, outputs: Tensors, sources: dict[Any, Any], within: Tolerance
    ) -> str | None:
        assert self._second
        wanted, errors = self._second
        found: dict[Any, Any] = {}
        # An error is no wrong number. But it may come only where the outputs' gradients vary.
        with suppress(RuntimeError):
            try:
                found = _twice(outputs, sources)
            except RuntimeError as error:
                propagate(error)
                found = _twice(outputs, sources, by_seeds=False)
        for key in filter(found.__contains__, wanted):
            right, loose = wanted[key], replace(within, atol=within.atol + errors[key])
            if right.element_size() == 2 and _close_on_average(found[key], right):
                continue  # Rounding to 16 bits moves some elements across a kink.
            if fault := _difference({key: found[key]}, {key: right}, loose):
                return f"under create_graph=True, {fault}"
        return None


def _second_order(
    outputs: Tensors, sources: dict[Any, Any]
) -> tuple[dict[Any, Any], dict[Any, float]]:
    """Return those of the reference's that are finite, and the errors that they allow."""
    wanted = {key: each for key, each in _twice(outputs, sources).items() if each.isfinite().all()}
    # A few elements may be small by chance, so another draw shows their size. That is not enough
    # for a single number of 16 bits.
    wanted = {key: each for key, each in wanted.items() if each.nbytes > 2}
    few = [key for key, each in wanted.items() if each.numel() < _FEW]
    others = _twice(outputs, sources, draw=1) if few else {}
    scaled, finfo = _twice(outputs, sources, 0.7), sys.modules["torch"].finfo
    noise, errors = _noise(wanted, scaled, 0.7), {}
    for key, each in wanted.items():
        root = max(finfo(tensor.dtype).eps for tensor in (each, *outputs.values())) ** 0.5
        size = max(_largest(each), _largest(others[key]) if key in few else 0)
        share = min(_ROOTS * root, _MOST_SHARE) * size
        rounding = _largest(each - scaled[key] / 0.7)
        errors[key] = max(share, _ROUNDINGS * rounding, _NOISIER * noise.get(key, 0))
    return wanted, errors


def _largest(tensor: Any) -> float:
    return float(tensor.abs().nan_to_num(0, 0).max())


def _close_on_average(found: Any, right: Any) -> bool:
    return bool((found.float() - right).norm() <= _MOST_SHARE * right.float().norm())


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
    found: dict[Any, Any],
    wanted: dict[Any, Any],
    tolerance: Tolerance,
    noise: Mapping[Any, float] = {},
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
    ends = (node for node in _nodes(list(outputs.values())) if not node.next_functions)
    found = (node.variable for node in ends if hasattr(node, "variable"))
    return {names.get(id(tensor), id(tensor)): tensor for tensor in found}


def _nodes(tensors: Sequence[Any]) -> Iterator[Any]:
    waiting = [tensor.grad_fn for tensor in tensors if tensor.grad_fn is not None]
    seen = set(waiting)
    while waiting:
        yield (node := waiting.pop())
        earlier = [each for each, _ in node.next_functions if each is not None and each not in seen]
        seen.update(earlier)
        waiting += earlier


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


def _twice(
    outputs: Tensors,
    sources: dict[Any, Any],
    scale: float = 1,
    draw: int = 0,
    by_seeds: bool = True,
) -> dict[Any, Any]:
    """Differentiate the gradients, by the sources and by the gradients of the outputs.

    The outputs are added in, and the steps are in proportion to the sources. So a second derivative
    that is truly zero is judged on the scale of the first, and none is taken at a kink at zero.
    """
    torch, tensors = sys.modules["torch"], list(outputs.values())
    seeds = [seed if seed.numel() > 1 else seed.fill_(1) for seed in _seeds(tensors, draw)]
    seeds = [seed.requires_grad_(by_seeds) for seed in seeds]
    dense = {key: each for key, each in sources.items() if not leaves.is_sparse(each)}
    named = {f"the gradient of {where}": seed for where, seed in zip(outputs, seeds, strict=True)}
    ends = dense | named if by_seeds else dense
    points = list(dense.values())
    weights = [seed.detach() * scale for seed in seeds]
    with torch.enable_grad():
        first = torch.autograd.grad(tensors, points, seeds, create_graph=True, allow_unused=True)
    for point, gradient in zip(points, first, strict=True):
        if gradient is not None and gradient.requires_grad and not leaves.is_sparse(gradient):
            size = point.detach().abs().nan_to_num(0, 0)
            tensors.append(gradient)
            weights.append(_seeds([point], draw + 2)[0] * scale * (size if size.any() else 1))
    # What `once_differentiable` leaves leads to no source, so only `backward` would run into it.
    if any(node.name() == "torch::autograd::Error" for node in _nodes(tensors)):
        return {}
    found = torch.autograd.grad(
        tensors, list(ends.values()), weights, retain_graph=True, allow_unused=True
    )
    return {
        key: torch.zeros_like(end) if each is None else each
        for (key, end), each in zip(ends.items(), found, strict=True)
        if end.numel() and not leaves.is_sparse(each)
    }


def _seeds(outputs: Sequence[Any], draw: int) -> list[Any]:
    torch = sys.modules["torch"]
    random = torch.Generator().manual_seed(_SEED + draw)
    return [
        torch.randn(each.shape, generator=random, dtype=each.dtype, device="cpu").to(each.device)
        for each in outputs
    ]
