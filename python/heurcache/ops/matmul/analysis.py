"""Validates a matrix product's arguments and brings them to the normal form of a `MatmulTask`."""

from __future__ import annotations

from collections.abc import Sequence

from ...model.errors import bad_argument
from ...model.problem import Problem
from ...model.settings import Settings
from ...model.specs import TensorSpec
from ...opkit import arguments, types
from ...opkit.task import Source, view
from .task import MatmulTask

# The length and stride of an axis.
Axis = tuple[int, int]


def analyse(operator: str, problem: Problem, settings: Settings) -> MatmulTask:
    values = problem.values
    a, b = (arguments.tensor(operator, name, values[name]) for name in "ab")
    transposes = [
        arguments.flag(operator, name, values[name]) for name in ("transpose_a", "transpose_b")
    ]
    a_axes = _matrix(operator, "a", a, transposes[0])
    b_axes = _matrix(operator, "b", b, transposes[1])
    (m, _), (k, _) = a_axes[-2:]
    (inner, _), (n, _) = b_axes[-2:]
    if inner != k:
        side = "columns (it is transposed)" if transposes[1] and b.ndim > 1 else "rows"
        allowed = f"{k} {side}, for a of shape {a.shape}" + " transposed" * transposes[0]
        raise bad_argument(operator, "b.shape", b.shape, allowed)
    batch = _broadcast(operator, a, b)
    derived = types.derive(operator, {"a": a, "b": b}, values["out_dtype"])

    shape = (*batch, *[m] * (a.ndim > 1), *[n] * (b.ndim > 1))
    result = arguments.result_spec(operator, (a, b), derived, shape, None, values)
    out_axes = list(zip(result.shape, result.strides, strict=True))
    if b.ndim == 1:
        out_axes.append((1, result.dtype.itemsize))
    if a.ndim == 1:
        out_axes.insert(-1, (1, n * result.dtype.itemsize))

    all_axes = a_axes, b_axes, out_axes
    batch, steps = _merged(batch, [_batch_strides(axes[:-2], len(batch)) for axes in all_axes])
    a_view, b_view, out_view = (
        view(spec, (*batch, axes[-2][0], axes[-1][0]), (*strides, axes[-2][1], axes[-1][1]))
        for spec, axes, strides in zip((a, b, result), all_axes, steps, strict=True)
    )
    tensors = {"a": a, "b": b, "out": result}
    return MatmulTask(
        problem=problem,
        settings=settings,
        backend=arguments.backend_for(operator, tensors, settings),
        first=a,
        empty=k == 0 or 0 in shape,
        types=derived,
        sources={name: Source(spec) for name, spec in tensors.items()},
        a=a_view,
        b=b_view,
        out=out_view,
        bias=None,
        z=None,
        activation=None,
        terms=k,
        weight_channel_axis=b.ndim - 1 - transposes[1],
        result_channel_axis=len(shape) - 1 if b.ndim > 1 else None,
        batch=batch,
        m=m,
        k=k,
        n=n,
    )


def _matrix(operator: str, name: str, spec: TensorSpec, transposed: bool) -> list[Axis]:
    """Return two axes or more. A vector is a row in `a` and a column in `b`, transposed or not."""
    axes = list(zip(spec.shape, spec.strides, strict=True))
    if not axes:
        raise bad_argument(operator, f"{name}.shape", (), "at least one axis")
    if len(axes) == 1:
        return [(1, spec.nbytes), *axes] if name == "a" else [*axes, (1, spec.dtype.itemsize)]
    return [*axes[:-2], axes[-1], axes[-2]] if transposed else axes


def _broadcast(operator: str, a: TensorSpec, b: TensorSpec) -> tuple[int, ...]:
    first, second = a.shape[:-2], b.shape[:-2]
    if first == second:
        return first
    rank = max(len(first), len(second))
    pairs = list(zip(*((1,) * (rank - len(s)) + s for s in (first, second)), strict=True))
    if any(p != q and 1 not in (p, q) for p, q in pairs):
        allowed = f"batch axes that broadcast with those of a, {first}"
        raise bad_argument(operator, "b.shape", b.shape, allowed)
    return tuple(q if p == 1 else p for p, q in pairs)


def _batch_strides(axes: Sequence[Axis], rank: int) -> list[int]:
    return [0] * (rank - len(axes)) + [stride if size != 1 else 0 for size, stride in axes]


def _merged(
    batch: tuple[int, ...], strides: list[list[int]]
) -> tuple[tuple[int, ...], list[list[int]]]:
    """Merge neighbouring axes wherever every operand steps through them evenly."""
    if len(batch) < 2:
        return batch, strides
    sizes: list[int] = []
    steps: list[tuple[int, ...]] = []
    for size, step in zip(batch, zip(*strides, strict=True), strict=True):
        if size == 1:
            continue
        if steps and steps[-1] == tuple(size * stride for stride in step):
            size *= sizes.pop()
            steps.pop()
        sizes.append(size)
        steps.append(step)
    return tuple(sizes), [[step[operand] for step in steps] for operand in range(len(strides))]
