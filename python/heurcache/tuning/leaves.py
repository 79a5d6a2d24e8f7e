"""Takes any value apart into arrays and plain values, in a form that hides how it is stored."""

from __future__ import annotations

import ctypes
import enum
import functools
import mmap
import sys
from array import array as PythonArray
from collections import OrderedDict, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from operator import itemgetter
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any, TypeAlias

import numpy as np

from .. import _core, arrays
from ..backends import for_device
from ..model.interrupts import propagate
from ..model.specs import type_name
from .closeness import Array

# (where it lies, an array on the host or a plain value). Containers appear as their type's name.
Leaves: TypeAlias = list[tuple[str, Any]]

NUMBERS = (bool, int, float, complex, np.number, np.bool_)
_CODE = (type, FunctionType, BuiltinFunctionType, MethodType, ModuleType)
_ATOMS = (*NUMBERS, *_CODE, str, bytes, bytearray, type(None), np.generic, np.dtype)
IMMUTABLE = frozenset((bool, int, float, complex, str, bytes, type(None)))
_BUFFERS = (memoryview, PythonArray, mmap.mmap)
_MAX_PARTS = 2_000_000
CACHED_PROPERTY = functools.cached_property  # noqa: TID251


@dataclass(frozen=True, eq=False)
class Entries:
    """The elements of a sparse array that are not zero, by their ascending flat indices."""

    shape: tuple[int, ...]
    places: Array
    values: Array


@dataclass(frozen=True)
class Label:
    """An attribute of an array, such as its unit, that knows what it is equal to."""

    value: Any

    def __repr__(self) -> str:
        return repr(self.value)


def on_host(array: Any) -> Array:
    if isinstance(array, np.ndarray):
        return np.ndarray.view(array, np.ndarray)
    return for_device(arrays.spec_of(array).device).to_host(array)


def gradient_of(array: Any) -> Any:
    return array.grad if getattr(array, "is_leaf", False) else None


def is_flat(value: Any) -> bool:
    """Return whether a value is a plain container of numbers and strings, which needs no walk."""
    if type(value) not in (list, tuple, set, frozenset, dict) or len(value) > _MAX_PARTS:
        return False
    items = value.values() if type(value) is dict else ()
    return IMMUTABLE.issuperset(map(type, value)) and IMMUTABLE.issuperset(map(type, items))


def holds_objects(array: Any) -> bool:
    """Return whether an array has elements that are neither numbers nor strings."""
    boxed = isinstance(array, np.ndarray) and array.dtype == object
    return boxed and not IMMUTABLE.issuperset(map(type, on_host(array).flat))


def parts(value: Any, path: str, *, stored: bool = True) -> Iterator[tuple[str, Any]]:
    """Yield the arrays and plain values within a value, and a marker for each container.

    They are the `stored` ones, which a copy must hold, or else those that give it its meaning.
    """
    for count, part in enumerate(_parts(value, path, {}, stored)):
        if count > _MAX_PARTS:
            raise ValueError(f"{path} has more than {_MAX_PARTS} parts")
        yield part


def _parts(value: Any, path: str, seen: dict[int, Any], stored: bool) -> Iterator[tuple[str, Any]]:
    if isinstance(value, (*_ATOMS, Entries, Label)) or type(value) is object:
        yield path, value
        if not stored and isinstance(value, int | float | complex | str | bytes):
            for suffix, child in _added_by_subclass(value):
                yield from _parts(child, path + suffix, seen, stored)
    elif _core.is_array(value) and not is_sparse(value):
        yield path, value
        if (gradient := gradient_of(value)) is not None:
            yield f"{path}.grad", gradient
        if stored and id(value) not in seen and holds_objects(value):
            seen[id(value)] = value
            yield from _parts(list(on_host(value).flat), path, seen, stored)
        if not stored and id(value) not in seen and (held := subclass_attributes(value)):
            seen[id(value)] = value
            for name, attribute in held.items():
                comparable = is_value(attribute)
                simple = isinstance(attribute, (*_ATOMS, tuple)) or _core.is_array(attribute)
                attribute = Label(attribute) if comparable and not simple else attribute
                yield from _parts(attribute, f"{path}.{name}", seen, stored)
            del seen[id(value)]
    elif id(value) not in seen:
        seen[id(value)] = value
        children = _stored_children(value) if stored else children_of(value)
        if stored and children is not None and isinstance(value, tuple | list | dict):
            children += _added_by_subclass(value)
        yield path, value if children is None else f"a {type_name(type(value))}"
        for suffix, child in children or ():
            yield from _parts(child, path + suffix, seen, stored)
        # Whether two equal lists are one list is no part of a value. Other objects are visited
        # once, since they can form graphs with countless paths.
        if isinstance(value, tuple | list | dict) or is_table(value) or is_sparse(value):
            del seen[id(value)]


def leaves(value: Any, path: str) -> Leaves:
    """Flatten a value. Each array is preceded by its kind, and becomes a view on the host."""
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return [(path, "a numpy.ndarray"), (path, value)]
    if type(value) in (int, float, str, bool) or value is None:
        return [(path, value)]
    if type(value) in (list, tuple) and is_flat(value):
        items = [(f"{path}[{place}]", item) for place, item in enumerate(value)]
        return [(path, f"a {type_name(type(value))}"), *items]
    found: Leaves = []
    for where, part in parts(value, path, stored=False):
        if not _core.is_array(part):
            found.append((where, part))
            continue
        kind = np.ndarray if isinstance(part, np.memmap) else type(part)
        tracked = " that requires a gradient" if getattr(part, "requires_grad", False) else ""
        if getattr(part, "is_inference", bool)():  # Autograd refuses it, as do updates in place.
            tracked += " of inference mode"
        device = "" if isinstance(part, np.ndarray) else f" on {arrays.spec_of(part).device}"
        found.append((where, f"a {type_name(kind)}{tracked}{device.removesuffix(' on cpu')}"))
        array = on_host(part)
        if isinstance(part, np.ma.MaskedArray):  # Masked elements are not compared.
            array = on_host(part.filled(0))
        elif hasattr(type(part), "unmasked") and not array.dtype.names:  # Nor are astropy's.
            array = np.where(part.mask, np.zeros((), array.dtype), array)
        if array.dtype.hasobject:
            found += leaves(array.tolist(), where)
        else:
            found.append((where, array))
    return found


def attributes_of(value: Any) -> dict[str, Any]:
    """Return an object's attributes, but for those that only cache what follows from the others."""
    return _without_caches(type(value), getattr(value, "__dict__", {}))


def subclass_attributes(array: Any) -> dict[str, Any]:
    """Return what an instance of a subclass of arrays holds beside its elements."""
    if isinstance(array, np.ma.MaskedArray):
        return {"mask": np.ma.getmaskarray(array), "fill_value": array.fill_value}
    if isinstance(array, np.memmap | np.matrix) or not (
        isinstance(array, np.ndarray) or is_instance(array, "torch", "Tensor")
    ):
        return {}
    held = attributes_of(array)
    if type(array).__module__.startswith("astropy."):
        held.pop("info", None)  # It is made when first read.
        held.pop("_parent_table", None)
    for kind in type(array).__mro__:
        slots = vars(kind).get("__slots__", ())
        names = [slots] if isinstance(slots, str) else slots
        held |= {name: getattr(array, name, None) for name in names if not name.startswith("__")}
    return dict(sorted(held.items()))


def is_value(thing: Any) -> bool:
    """Return whether an object has a hash of its own, as those do that never change."""
    method: Any = type(thing).__hash__
    return method is not None and method is not object.__hash__


def is_sparse(value: Any) -> bool:
    if is_instance(value, "torch", "Tensor"):
        return "sparse" in str(value.layout)
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(value))


def is_table(value: Any) -> bool:
    return any(is_instance(value, "pandas", name) for name in ("DataFrame", "Series", "Index"))


def children_of(value: Any) -> list[tuple[str, Any]] | None:
    """Return the parts that give a value its meaning, or None if it cannot be taken apart."""
    if type(value) in (tuple, list, dict):
        return _stored_children(value)
    if is_sparse(value):
        return _sparse(value)
    if is_table(value):
        return _table(value)
    if is_instance(value, "pandas.api.extensions", "ExtensionArray"):
        return _column(value)
    if type(value) in _BUFFERS or isinstance(value, ctypes.Array):
        return [("", buffer)] if (buffer := buffer_of(value)) is not None else None
    children = _stored_children(value)
    if children is not None and isinstance(value, tuple | list | Mapping):
        children += _added_by_subclass(value)
    return children


def _added_by_subclass(value: Any) -> list[tuple[str, Any]]:
    """Return what a number, a text or a container holds beside its value, such as a unit."""
    if isinstance(value, dict) or not isinstance(value, Mapping | enum.Enum):
        held = {} if getattr(value, "__dict__", None) is value else attributes_of(value)
    else:  # The attributes of other mappings are mostly how they store their items.
        held = {name: getattr(value, name) for name in ["attrs"] if hasattr(type(value), name)}
    if isinstance(value, defaultdict) and isinstance(value.default_factory, type):
        held["default_factory"] = value.default_factory
    return [(f".{name}", held[name]) for name in sorted(held)]


def buffer_of(value: Any) -> Array | None:
    """Return a view of the memory that an object exports, if it exports any."""
    try:
        exported = memoryview(value)
    except (TypeError, ValueError, BufferError):
        return None
    try:
        return np.asarray(exported)
    except (TypeError, ValueError, NotImplementedError):  # NumPy lacks its format.
        return np.frombuffer(exported, np.uint8) if exported.c_contiguous else None


def _sparse(value: Any) -> list[tuple[str, Any]]:
    """The order of the entries, duplicates, stored zeros and the type of indices do not count."""
    rows: Any
    if is_instance(value, "torch", "Tensor"):
        layout, listed = f"{value.layout}, {value.requires_grad=}", value.detach().to_sparse_coo()
        data, rows = on_host(listed._values()), on_host(listed._indices())
        width = int(np.prod(data.shape[1:]))
        shape = tuple(value.shape)
        places = np.ravel_multi_index(tuple(rows), shape[: len(rows)])
        places, data = (places[:, None] * width + np.arange(width)).ravel(), data.ravel()
    else:
        layout, listed, shape = value.format, value.tocoo(), value.shape
        rows = getattr(listed, "coords", None) or (listed.row, listed.col)
        places, data = np.ravel_multi_index(rows, shape), listed.data
    if not (places[1:] > places[:-1]).all():
        order = places.argsort(kind="stable")
        places, starts = np.unique(places[order], return_index=True)
        data = np.add.reduceat(data[order], starts, dtype=data.dtype)
    kept = data != 0
    return [(".format", layout), ("", Entries(shape, places[kept], data[kept]))]


def _table(value: Any) -> list[tuple[str, Any]]:
    if is_instance(value, "pandas", "Index"):
        levels = [value.get_level_values(i) for i in range(value.nlevels)]
        described = [(".names", list(value.names)), (".freq", getattr(value, "freqstr", None))]
        return described + [part for level in levels for part in _column(level.array)]
    # A range and the same integers listed are one index.
    labels = [(f".axes[{i}]{n}", p) for i, axis in enumerate(value.axes) for n, p in _table(axis)]
    if value.ndim == 1:
        return [*labels, (".name", value.name), (".attrs", value.attrs), *_column(value.array)]
    columns = [(f"[{k!r}]{n}", p) for k, column in value.items() for n, p in _column(column.array)]
    return [*labels, (".attrs", value.attrs), *columns]


def _column(values: Any) -> list[tuple[str, Any]]:
    dtype = values.dtype
    if hasattr(values, "codes"):
        return [(".ordered", dtype.ordered), *_table(dtype.categories), (".codes", values.codes)]
    plain = getattr(dtype, "numpy_dtype", None)
    if plain is not None and plain.kind in "biuf" and dtype.name != plain.name:  # It has a mask.
        filled = values.to_numpy(plain, na_value=plain.type(0))
        return [(".dtype", str(dtype)), (".missing", np.asarray(values.isna())), ("", filled)]
    if dtype.kind in "Mm" and hasattr(values, "asi8"):
        return [(".dtype", str(dtype)), ("", values.asi8.view(f"{dtype.kind}8[{values.unit}]"))]
    return [(".dtype", str(dtype)), ("", np.asarray(values))]


def _stored_children(value: Any) -> list[tuple[str, Any]] | None:
    if isinstance(value, tuple | list):
        return [(f"[{place}]", item) for place, item in enumerate(value)]
    if isinstance(value, Mapping):
        if not all(map(_is_plain, value)):
            return [(f".items[{place}]", item) for place, item in enumerate(value.items())]
        named = ((f"[{_plain(key)!r}]", item) for key, item in value.items())
        return list(named) if isinstance(value, OrderedDict) else sorted(named, key=itemgetter(0))
    if isinstance(value, set | frozenset):
        if all(map(_is_plain, value)):
            return None
        # Copies of objects lie in another order, so only those that print as values are paired.
        texts = {repr(item): item for item in value if is_value(item)}
        paired = len(texts) == len(value) and not any(" at 0x" in text for text in texts)
        return [(".size", len(value)), (".items", [texts[t] for t in sorted(texts) if paired])]
    if is_table(value) or (is_sparse(value) and _core.is_array(value)):
        return []  # They copy themselves.
    try:  # Any other object is what pickling would keep of it.
        state = value.__reduce_ex__(4)
    except Exception as error:
        propagate(error)
        return None
    if isinstance(state, str):
        return None
    items = [list(item) if isinstance(item, Iterator) else item for item in state[1:5]]
    if len(items) > 1 and type(items[1]) is dict:
        items[1] = _without_caches(type(value), items[1])
    return [(".state" * (place != 1), item) for place, item in enumerate(items)]


def _without_caches(kind: type, attributes: Mapping[Any, Any]) -> dict[Any, Any]:
    return {
        name: value
        for name, value in attributes.items()
        if name != "_cache" and not isinstance(getattr(kind, str(name), None), CACHED_PROPERTY)
    }


def _is_plain(value: Any) -> bool:
    """Return whether a value's copy is equal to it and prints alike."""
    if isinstance(value, tuple | frozenset):
        return all(map(_is_plain, value))
    return isinstance(value, (*_ATOMS, enum.Enum))


def _plain(key: Any) -> Any:
    """A NumPy scalar finds the same item of a dict as its Python value does."""
    return key.item() if isinstance(key, np.number | np.bool_ | np.str_) else key


def is_instance(value: Any, module: str, name: str) -> bool:
    """Imports nothing: there is no instance of a class whose module has not been imported."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))
