"""Validates a problem of `linear_filter`, and makes its task."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...model.errors import bad_argument
from ...model.problem import Problem
from ...model.settings import Settings
from ...model.specs import TensorSpec, dtype_name
from ...opkit import arguments, types
from ...opkit.task import Source, memory_order, view
from ...opkit.types import FLOAT32, FLOAT64, DType, Types, kind_of
from .task import FilterTask
from .windows import BORDERS, Window

# In the order of their numbers in the native `shape` function.
_MODES = (None, "full", "same", "valid")


def analyse(operator: str, problem: Problem, settings: Settings) -> FilterTask:
    values = problem.values
    x, kernel = (_numbers(operator, name, values[name]) for name in ("x", "kernel"))
    cval = _cval(operator, values["cval"], x)
    mode = arguments.one_of(operator, "mode", values["mode"], _MODES)
    nan = arguments.one_of(operator, "nan", values["nan"], ("propagate", "interpolate"))
    flip, truncates, direct = (
        arguments.flag(operator, name, values[name]) for name in ("flip", "truncate", "direct")
    )
    separable, axes = values["taps"] is not None, _axes(operator, values["axes"], x.ndim)
    taps = _taps(operator, kernel, values["taps"], axes, mode)
    windows = [Window()] * x.ndim
    _, borders, origins = placement(
        operator, x.ndim, taps, axes, values["border"], values["origin"]
    )
    ends = itertools.accumulate(taps)
    for axis, count, border, origin, end in zip(axes, taps, borders, origins, ends, strict=True):
        start = (kernel.size - end if flip else end - count) if separable else 0
        windows[axis] = Window(count, _before(count, origin, flip, mode), border, start)

    growth = {"full": 1, "valid": -1}.get(mode, 0)
    shape = tuple(n + growth * max(w.taps - 1, 0) for n, w in zip(x.shape, windows, strict=True))
    if growth and min(*shape, *x.shape, 1) < 1:
        raise bad_argument(operator, "x.shape", x.shape, f"one with results in mode {mode!r}")
    derived = _types(operator, x, kernel, values["out_dtype"])
    order = None if truncates or mode or 0 in x.strides else memory_order(x)
    result = arguments.result_spec(operator, [x], derived, shape, order, values)
    if not separable:
        placed = _placed(operator, kernel, range(x.ndim) if mode else axes, windows, shape)
    weights, offset = _flipped(kernel if separable else placed, flip, [0] if separable else axes)
    given = {"x": x, "kernel": kernel, "cval": cval, "out": result}
    sources = {name: Source(spec) for name, spec in given.items() if spec}
    on_host = settings.replace(device=None) if settings.device else settings
    return FilterTask(
        problem=problem,
        settings=settings,
        backend=arguments.backend_for(operator, given, on_host),
        first=x,
        empty=0 in shape,
        types=derived,
        sources=sources | {"kernel": Source(kernel, offset)},
        x=x,
        kernel=weights,
        cval=cval,
        out=result,
        windows=tuple(windows),
        separable=separable,
        interpolates=nan == "interpolate",
        truncates=truncates,
        skips_zeros=not separable and not mode,
        skips_border=bool(mode) and not cval and set(borders) == {"constant"},
        direct=direct,
    )


def shape_attributes(operator: str, task: FilterTask) -> Mapping[str, Any] | None:
    """Return the parameters as the native `shape` function reads them, if it takes the task."""
    values = task.problem.values
    axes = _axes(operator, values["axes"], task.x.ndim)
    if len(axes) > 3:
        return None
    return {
        "count": len(axes),
        "axes": axes,
        "origins": _each(operator, "origin", values["origin"], len(axes)),
        "lengths": values["taps"] or [0] * len(axes),
        "mode": _MODES.index(values["mode"]),
        "flip": bool(values["flip"]),
        "truncates": task.truncates,
    }


def placement(
    operator: str, ndim: int, taps: Sequence[int], axes: Any, border: Any, origin: Any
) -> tuple[list[int], list[str], list[int]]:
    """Return a valid axis, border and origin for each of the kernel's axes."""
    axes = _axes(operator, axes, ndim)
    if len(taps) != len(axes):
        allowed = f"{len(axes)}: one for each of `axes`, or without those for each axis of x"
        raise bad_argument(operator, "the kernel's number of axes", len(taps), allowed)
    if min(taps) < 1:
        raise bad_argument(operator, "the kernel's shape", tuple(taps), "at least one weight")
    borders = _each(operator, "border", border, len(axes))
    origins = zip(taps, _each(operator, "origin", origin, len(axes)), strict=True)
    return (
        axes,
        [arguments.one_of(operator, "border", one, BORDERS) for one in borders],
        [_origin(operator, *pair) for pair in origins],
    )


def _numbers(operator: str, name: str, value: Any) -> TensorSpec:
    spec = arguments.tensor(operator, name, value)
    if spec.quant:
        raise bad_argument(operator, name, spec, "a plain array", wrong_type=True)
    types.check_numeric(operator, f"{name}.dtype", spec.dtype)
    if not spec.ndim:
        raise bad_argument(operator, f"{name}.shape", (), "at least one axis")
    if spec.device != "cpu":
        raise bad_argument(operator, f"{name}'s device", spec.device, "'cpu'")
    return spec


def _cval(operator: str, value: Any, x: TensorSpec) -> TensorSpec | None:
    cval = arguments.optional_tensor(operator, "cval", value)
    if cval and (cval.size != 1 or kind_of(cval.dtype) not in "biuf" + kind_of(x.dtype)):
        allowed = "one number, which is complex only if x is"
        raise bad_argument(operator, "cval", cval, allowed, wrong_type=True)
    return cval


def _axes(operator: str, given: Any, ndim: int) -> list[int]:
    if given is None:
        return list(range(ndim))
    axes = given if isinstance(given, tuple | list | range) else [given]
    if not all(map(arguments.is_integer, axes)):
        raise bad_argument(operator, "axes", given, "an int or several", wrong_type=True)
    found = [int(axis) % ndim for axis in axes if -ndim <= axis < ndim]
    if not axes or len(set(found)) != len(axes):
        raise bad_argument(operator, "axes", given, f"different axes, of the {ndim} that x has")
    return found


def _each(operator: str, name: str, value: Any, count: int) -> Sequence[Any]:
    if not isinstance(value, tuple | list):
        return [value] * count
    if len(value) != count:
        raise bad_argument(operator, name, value, f"one value, or one for each of {count} axes")
    return value


def _taps(
    operator: str, kernel: TensorSpec, lengths: Any, axes: Sequence[int], mode: str | None
) -> list[int]:
    """Return the kernel's length along each of the axes."""
    if lengths is not None:
        taps = list(_each(operator, "taps", lengths, len(lengths)))
        if not all(map(arguments.is_integer, taps)) or kernel.shape != (sum(taps),):
            raise bad_argument(operator, "taps", lengths, "the lengths of the kernel's factors")
    elif mode:
        taps = [kernel.shape[axis] for axis in axes if axis < kernel.ndim]
    else:
        taps = list(kernel.shape)
    return taps


def _origin(operator: str, taps: int, origin: Any) -> int:
    if not arguments.is_integer(origin):
        raise bad_argument(operator, "origin", origin, "an int", wrong_type=True)
    if not 0 <= taps // 2 + int(origin) < taps:
        allowed = f"{-(taps // 2)} to {(taps - 1) // 2}, for {taps} weights"
        raise bad_argument(operator, "origin", origin, allowed)
    return int(origin)


def _before(taps: int, origin: int, flip: bool, mode: str | None) -> int:
    before = taps // 2 + origin
    if mode:
        return {"full": taps - 1, "same": before, "valid": 0}[mode]
    return taps - 1 - before if flip else before


def _placed(
    operator: str,
    kernel: TensorSpec,
    axes: Sequence[int],
    windows: Sequence[Window],
    shape: Sequence[int],
) -> TensorSpec:
    """Return a full kernel's view, with its own axes at `axes` and broadcast along the others."""
    sizes = [window.taps or size for window, size in zip(windows, shape, strict=True)]
    if kernel.ndim != len(axes) or any(
        size not in (1, sizes[axis]) for axis, size in zip(axes, kernel.shape, strict=True)
    ):
        raise bad_argument(operator, "kernel.shape", kernel.shape, f"one that fits {tuple(sizes)}")
    strides = [0] * len(sizes)
    for axis, size, stride in zip(axes, kernel.shape, kernel.strides, strict=True):
        strides[axis] = stride if size > 1 else 0
    return view(kernel, tuple(sizes), tuple(strides))


def _flipped(spec: TensorSpec, flip: bool, axes: Sequence[int]) -> tuple[TensorSpec, int]:
    """Return the view, and the bytes to its first element."""
    if not flip:
        return spec, 0
    offset = sum((spec.shape[axis] - 1) * spec.strides[axis] for axis in axes)
    strides = tuple(-step if axis in axes else step for axis, step in enumerate(spec.strides))
    return view(spec, spec.shape, strides, offset), offset


def _types(operator: str, x: TensorSpec, kernel: TensorSpec, out_dtype: Any) -> Types:
    given, is_complex = types.native(x.dtype), "c" in (x.dtype.kind, kernel.dtype.kind)
    if out_dtype is not None:
        result = types.read_dtype(operator, out_dtype)
    elif is_complex:
        result = np.promote_types(FLOAT32 if given.kind == "V" else given, np.complex64)
    else:
        result = given
    if is_complex and result.kind != "c":
        allowed = "a complex type, as an operand is complex"
        raise bad_argument(operator, "out_dtype", dtype_name(result), allowed, wrong_type=True)
    if result.kind in "biu":
        least = FLOAT32 if given.kind in "biu" else FLOAT64
    else:
        least = _holding(result)
    return Types(result, np.promote_types(_holding(given), least), result, False, None)


def _holding(dtype: DType) -> DType:
    """Return the narrowest of the sums' types that holds the values, or their real parts."""
    if dtype.kind == "V":
        return FLOAT32
    return np.promote_types(dtype.char.lower() if dtype.kind == "c" else dtype, FLOAT32)
