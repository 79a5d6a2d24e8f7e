"""Arguments for the trials of a user's operator, when there is no real call to take them from."""

from __future__ import annotations

import enum
import math
from collections.abc import Mapping
from inspect import Parameter
from typing import Any

import numpy as np

from .. import _core
from ..backends import for_device
from ..model.algorithm import Untunable
from ..model.codec import ReprOnly, decode, encode
from ..model.names import alike, without_sizes
from ..model.problem import Problem, value_repr, visible
from ..model.report import format_bytes
from ..model.specs import NUMPY, Opaque, QuantSpec, Sized, TensorSpec, type_name
from ..store.workload import Entry
from .overlaps import overlaid, reunited
from .problems import operator_named
from .script import find_loaded
from .sized import sized_value

ADVICE = "give the operator a generator with inputs="
_NUMBER = 0.75


def arguments_for(
    entry: Entry, problem: Problem, sample: Mapping[str, Any] | None = None
) -> tuple[Any, ...]:
    """Return one argument for each parameter, such that a call with them poses this problem.

    A `sample` has real values for all that the problem does not state.
    """
    operator, random = operator_named(entry.operator), np.random.default_rng(0)
    definition = problem.owner
    supplied = _supplied(problem, random) if sample is None else sample
    arguments = {}
    for name, parameter in definition.signature.parameters.items():
        value = problem.values[name]
        if name in supplied:
            arguments[name] = _placed(supplied[name], value)
            continue
        unkeyed = definition.modes.get(name, "automatic") is None
        if unkeyed or (name in definition.modes and name in entry.examples):
            value = _example(entry, parameter, unkeyed=unkeyed)
        elif _default_fits(problem, parameter):
            arguments[name] = parameter.default
            continue
        arguments[name] = _generated(name, value, random)
    if problem.overlaps:
        arguments = overlaid(problem, arguments)
    elif sample is not None and definition.needs_arguments:
        arguments = reunited(problem, arguments)

    try:
        posed = operator._problem(operator._key(tuple(arguments.values())))
    except Exception as error:
        raise Untunable(f"its key= fails on generated arguments ({error}); {ADVICE}") from error
    for name, wanted in problem.values.items():
        given = name in supplied or arguments[name] is definition.signature.parameters[name].default
        if not _serves(found := posed.values[name], wanted, any_sizes=given):
            source = "inputs= gave" if name in supplied else f"{ADVICE}: heurcache could make"
            source = source if sample is None else "it has"
            raise Untunable(f"{source} {value_repr(found)} for {name!r}, not {value_repr(wanted)}")
    if posed.overlaps != problem.overlaps:
        raise Untunable(f"cannot make arrays that share memory as {problem.overlaps} says")
    return tuple(arguments.values())


def _serves(found: Any, wanted: Any, *, any_sizes: bool) -> bool:
    """With `any_sizes`, an object that `inputs=` sees only as a type may have sizes of its own."""
    return alike(encode(found), without_sizes(encode(wanted)) if any_sizes else encode(wanted))


def _supplied(problem: Problem, random: np.random.Generator) -> Mapping[str, Any]:
    names = list(problem.values)
    sizes = {name: value.sizes for name, value in problem.values.items() if type(value) is Sized}
    try:
        made = problem.owner.generate(
            {"rng": random, "sizes": sizes, **visible(dict(problem.values))}
        )
    except Exception as error:
        raise Untunable(f"inputs= raised {type(error).__name__}: {error}") from error
    if isinstance(made, tuple) and len(made) <= len(names):
        return dict(zip(names, made, strict=False))
    if isinstance(made, Mapping) and made.keys() <= set(names):
        return made
    raise Untunable(f"inputs= must return a tuple of arguments, or a dict with keys from {names}")


def _example(entry: Entry, parameter: Parameter, *, unkeyed: bool) -> Any:
    """Return a value for an argument that `key=` hides: typed, recorded, or else its default."""
    typed = entry.arguments.get(parameter.name) if unkeyed else None
    if (given := entry.examples.get(parameter.name) if typed is None else typed) is not None:
        return decode(given, find_loaded)
    return None if parameter.default is parameter.empty else parameter.default


def _default_fits(problem: Problem, parameter: Parameter) -> bool:
    if parameter.default is parameter.empty:
        return False
    mode = problem.owner.modes.get(parameter.name)
    try:
        counted = mode(parameter.default) if mode else parameter.default
        value = _core.key_of((counted,), {}, bool(mode)).values()[0]
    except Exception:
        return False
    return _serves(value, problem.values[parameter.name], any_sizes=type(value) is Sized)


def _generated(name: str, value: Any, random: np.random.Generator) -> Any:
    kind = type(value)
    if kind is TensorSpec:
        return _array(value, random)
    if kind is Sized:
        made = sized_value(value, random, lambda item: _generated(name, item, random))
        if made is not None:
            return made
    if kind is QuantSpec:
        return _quant_type(value, 1)
    if kind is Opaque and value.type in (float, complex, *np.sctypeDict.values()):
        return value.type(_NUMBER)
    if kind is Opaque or kind is Sized:
        raise Untunable(f"cannot make a {type_name(value.type)} for {name!r}; {ADVICE}")
    if isinstance(value, ReprOnly):
        raise Untunable(f"cannot make {value} for {name!r}; {ADVICE}")
    if kind is dict:
        return {key: _generated(name, item, random) for key, item in value.items()}
    if isinstance(value, tuple | list) and not isinstance(value, enum.Enum):
        return kind(_generated(name, item, random) for item in value)
    return value


def _array(spec: TensorSpec, random: np.random.Generator) -> Any:
    needed = max(spec.extent[1] - spec.extent[0], spec.nbytes)
    if 3 * needed > for_device("cpu").free_memory():
        raise Untunable(f"there is no memory for an array of {format_bytes(needed)}")
    kind = spec.dtype.kind
    if kind in "biu":  # Small, so that they serve as indices and sums do not overflow.
        values = random.integers(0, 2 if kind == "b" else 8, spec.shape, np.uint8)
    elif kind in "fc" or "float" in spec.dtype.name:
        precision = np.float32 if spec.dtype.itemsize <= 4 else np.float64
        values = random.standard_normal(spec.shape, precision)
        if kind == "c":
            values = values + 1j * random.standard_normal(spec.shape)
    else:
        raise Untunable(f"cannot make an array of {spec.dtype}; {ADVICE}")
    array = _placed(np.asarray(values), spec)
    if not spec.quant:
        return array
    from ..opkit.quantised import Quantized

    channels = spec.shape[0 if spec.ndim == 4 else -1] if spec.ndim else 1
    return Quantized(array, _quant_type(spec.quant, channels))


def _placed(value: Any, spec: Any) -> Any:
    """Give a NumPy array of the right shape the dtype, strides, kind and device of its spec."""
    if type(value) in (tuple, list) and type(spec) in (tuple, list) and len(value) == len(spec):
        return type(spec)(map(_placed, value, spec))
    if type(value) is not np.ndarray or type(spec) is not TensorSpec or value.shape != spec.shape:
        return value
    if spec.dtype.hasobject:
        return value
    backend = for_device(spec.device)
    array = backend.empty(spec)
    if math.prod(spec.shape):
        backend.assign(array, value.astype(spec.dtype, copy=False))
    name = spec.kind.removesuffix("(requires_grad)")
    kind: Any = find_loaded(name) if name != NUMPY else None
    if name == "torch.nn.parameter.Parameter" and kind:
        return kind(array, requires_grad=name != spec.kind)
    if name != spec.kind and hasattr(array, "requires_grad_"):
        return array.requires_grad_()
    if isinstance(kind, type) and issubclass(kind, np.ndarray):
        return array.view(kind)
    return array


def _quant_type(spec: QuantSpec, channels: int) -> Any:
    from ..opkit.quantised import QuantType

    scale = np.full(channels, 0.125) if spec.per_channel else 0.125
    return QuantType(spec.storage, scale, 0 if spec.symmetric else 3)
