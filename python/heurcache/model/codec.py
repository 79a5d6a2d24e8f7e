"""A problem's arguments as JSON data, as stores, plan files and workloads hold them.

None, booleans, strings and most numbers stand for themselves, and a tuple is an array. Any other
kind of value is an object with a tag, such as `{"list": [1, 2]}`. `TAGS` has one entry for each.
Encoded arguments are the names of stored problems, so an existing spelling must never change.
"""

from __future__ import annotations

import ast
import enum
import json
import math
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from . import text
from .errors import ArgumentError, brief
from .specs import (
    MAX_ALIGNMENT,
    NUMPY,
    Opaque,
    QuantSpec,
    Sized,
    TensorSpec,
    contiguous_strides,
    details,
    dtype_name,
    dtype_of,
    sized_text,
    type_name,
)
from .text import Malformed, fields, inside, wrong

# Returns what a dotted name stands for, or None. Only `decode` looks names up, and only with this.
Find: TypeAlias = Callable[[str], Any]

_MAX_AXES = 64
_SHORT_ARRAY = re.compile(r"\s*((?:u?int|b?float|complex|bool)\w*)\s*\[([^\[\]]*)\]\s*", re.I)
# NumPy knows these only once ml_dtypes is imported.
_EXTRA_DTYPES = re.compile(r"bfloat16|float[468]_e\w+|u?int[124]|b?complex32")
_COMMON_DTYPES = ("float32", "float64", "int64", "int32", "uint8", "int8", "float16", "bool")
_COMPACT = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
sorted_text = json.JSONEncoder(sort_keys=True, check_circular=False).encode
_ARRAY_DETAILS = ("dtype", "strides", "device", "alignment", "kind", "quant")


class Tag(NamedTuple):
    """One kind of argument. Its content is what stands under the tag in the JSON object."""

    # Whether a key's value is of this kind.
    matches: Callable[[Any], bool]
    # From the value to the content, and back.
    encode: Callable[[Any], Any]
    decode: Callable[[Any, Find], Any]
    # Checks content from a file and returns its one spelling, or raises `Malformed`. The second
    # argument does that for a value nested in the content.
    clean: Callable[[Any, Callable[[Any], Any]], Any] = lambda content, _: text.string(content)
    # The content as people read it.
    show: Callable[[Any], str] = str
    # Whether the object has other keys beside the tag. The content is then the whole object.
    whole: bool = False
    # Whether the content holds other arguments.
    container: bool = False
    # Whether it only escapes a plain value, so that `clean` drops it where JSON can do without.
    escape: bool = False


class ReprOnly(str):
    """Stands for a value of which a file has only the repr. As a string, it is keyed by value."""

    def __repr__(self) -> str:
        return str(self)


def encode(value: Any) -> Any:
    """Return a key's value as JSON data."""
    if value is None or type(value) in (bool, str):
        return value
    if (type(value) is int and value.bit_length() <= 64) or (
        type(value) is float and math.isfinite(value)
    ):
        return value
    if type(value) is not tuple:
        for name, tag in TAGS.items():
            if tag.matches(value):
                return tag.encode(value) if tag.whole else {name: tag.encode(value)}
    return [encode(item) for item in value]


def decode(data: Any, find: Find) -> Any:
    """Return what the key held, from clean JSON data."""
    if isinstance(data, list):
        return tuple(decode(item, find) for item in data)
    if not isinstance(data, dict):
        return data
    name = _tag_in(data)
    return TAGS[name].decode(data if TAGS[name].whole else data[name], find)


def show(data: Any) -> str:
    """Return JSON data as people read it. A store may hold tags that a later version wrote."""
    if isinstance(data, list):
        return f"({', '.join(map(show, data))})"
    if not isinstance(data, dict) or not (name := _tag_in(data)):
        return repr(data)
    return TAGS[name].show(data if TAGS[name].whole else data[name])


def clean_arguments(arguments: Any, *, short: bool = False) -> dict[str, Any]:
    """Return the arguments in their one spelling. With `short`, "float32[2,3]" is an array."""
    cleaned = {}
    for name, value in text.mapping(arguments).items():
        if name.strip() in cleaned:
            raise Malformed("it is given twice", name)
        if not _is_exact(value):
            with inside(name):
                value = _clean(value, short, 0)
        cleaned[name.strip()] = value
    return cleaned


def escaped(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return arguments as a workload spells them, where a string may look like an array."""
    return {name: _escaped(data) for name, data in arguments.items()}


def problem_text(arguments: Mapping[str, Any]) -> str:
    return _COMPACT(arguments)


def unordered(problem: str) -> str:
    """Return a name for a problem that survives a formatter's sorting of keys."""
    return sorted_text(json.loads(problem))


def describe(operator: str, problem: str) -> str:
    """Return a stored problem as a call, without the arguments that are None or False."""
    arguments = json.loads(problem).items()
    shown = (f"{n}={show(v)}" for n, v in arguments if v is not None and v is not False)
    return f"{operator}({', '.join(shown)})"


def _is_exact(data: Any) -> bool:
    """Quickly tell the commonest values that are in their one spelling. A plan has very many."""
    if type(data) is not dict:
        return data is None or type(data) is bool or (type(data) is int and abs(data) < 2**63)
    keys = tuple(data)
    if keys == ("shape", "dtype", "kind"):
        if data["kind"] != "torch.Tensor":
            return False
    elif keys != ("shape", "dtype"):
        return False
    shape = data["shape"]
    return (
        data["dtype"] in _COMMON_DTYPES
        and type(shape) is list
        and len(shape) <= _MAX_AXES
        and all(type(size) is int and 0 <= size < 2**63 for size in shape)
    )


def _tag_in(keys: Collection[str]) -> str:
    return next((name for name in TAGS if name in keys), "")


def _escaped(data: Any) -> Any:
    if isinstance(data, str):
        return {"str": data} if _SHORT_ARRAY.fullmatch(data) else data
    if isinstance(data, list):
        return [_escaped(item) for item in data]
    if isinstance(data, dict) and (name := _tag_in(data)) and TAGS[name].container:
        content = data[name]
        return {**data, name: escaped(content) if isinstance(content, dict) else _escaped(content)}
    return data


def _clean(data: Any, short: bool, depth: int) -> Any:
    if depth > text.MAX_DEPTH:
        raise text.too_deep()
    if isinstance(data, list):
        return [_clean(item, short, depth + 1) for item in data]
    if short and isinstance(data, str) and (match := _SHORT_ARRAY.fullmatch(data)):
        sizes = match[2].strip().removesuffix(",")
        data = {"dtype": match[1], "shape": sizes.split(",") if sizes else []}
    if not isinstance(data, dict):
        return encode(data)

    name = _tag_in({key.strip().lower() for key in text.mapping(data)})
    if not name or not (TAGS[name].whole or len(data) == 1):
        raise wrong(data, f"an object with one of the keys {', '.join(TAGS)}")
    tag, nested = TAGS[name], partial(_clean, short=short, depth=depth + 2)
    if tag.whole:
        return tag.clean(data, nested)
    with inside(name):
        content = tag.clean(next(iter(data.values())), nested)
        try:
            return encode(tag.decode(content, lambda _: None)) if tag.escape else {name: content}
        except ValueError:
            raise wrong(content, "a number") from None


def _clean_array(data: Any, _: Any) -> dict[str, Any]:
    members = fields(data, ("shape",), _ARRAY_DETAILS)
    shape = [text.integer(size, "shape") for size in text.array(members["shape"], "shape")]
    if len(shape) > _MAX_AXES:
        raise wrong(shape, f"{_MAX_AXES} axes at most", "shape")
    dtype = _clean_dtype(members.get("dtype", "float32"), "dtype")
    array: dict[str, Any] = {"shape": shape, "dtype": dtype}
    given = {name: value for name, value in members.items() if value is not None}
    if "strides" in given:
        listed = text.array(given["strides"], "strides")
        strides = tuple(text.integer(step, "strides", least=-(2**63)) for step in listed)
        if len(strides) != len(shape):
            raise wrong(listed, f"{len(shape)} strides, in bytes", "strides")
        known = _numpy_dtype(dtype)
        if known is None or strides != contiguous_strides(shape, known.itemsize):
            array["strides"] = list(strides)
    if (device := text.string(given.get("device", "cpu"), "device").lower()) != "cpu":
        if not re.fullmatch(r"cuda(:\d{1,4})?", device):
            raise wrong(given["device"], '"cpu" or "cuda:N"', "device")
        array["device"] = "cuda:0" if device == "cuda" else device
    alignment = text.integer(given.get("alignment", MAX_ALIGNMENT), "alignment", least=1)
    if alignment & (alignment - 1):
        raise wrong(alignment, "a power of two", "alignment")
    if alignment < MAX_ALIGNMENT:
        array["alignment"] = alignment
    if (kind := text.string(given.get("kind", NUMPY), "kind")) != NUMPY:
        array["kind"] = kind
    if "quant" in given:
        with inside("quant"):
            array["quant"] = _clean_quant(given["quant"])
    return array


def _show_array(data: Any) -> str:
    notes = [f"{key}={data[key]}" for key in _ARRAY_DETAILS[1:-1] if key in data]
    notes += [_show_quant(data["quant"])] if "quant" in data else []
    array = f"{data['dtype']}[{','.join(map(str, data['shape']))}]"
    return f"{array}({', '.join(notes)})" if notes else array


def _decode_array(data: Any, _: Find) -> TensorSpec:
    quant = QuantSpec(**data["quant"]) if "quant" in data else None
    return TensorSpec(**{**data, "dtype": _decode_dtype(data["dtype"]), "quant": quant})


def _encode_sized(value: Sized) -> dict[str, Any]:
    optional = {"traits": value.traits, "item": encode(value.item)}
    data = {"sized": type_name(value.type), "sizes": list(value.sizes)}
    return data | {key: content for key, content in optional.items() if content}


def _decode_sized(data: Any, find: Find) -> Sized:
    kind, item = _decode_type(data["sized"], find), decode(data.get("item"), find)
    return Sized(kind, tuple(data["sizes"]), data.get("traits", ""), item)


def _clean_sized(data: Any, clean: Callable[[Any], Any]) -> dict[str, Any]:
    members = fields(data, ("sized", "sizes"), ("traits", "item"))
    sizes = [text.integer(size, "sizes") for size in text.array(members["sizes"], "sizes")]
    if not 0 < len(sizes) <= _MAX_AXES:
        raise wrong(sizes, f"1 to {_MAX_AXES} sizes", "sizes")
    sized = {"sized": text.string(members["sized"], "sized"), "sizes": sizes}
    if traits := text.string(members.get("traits", ""), "traits"):
        sized["traits"] = traits
    if members.get("item") is not None:
        with inside("item"):
            item = sized["item"] = clean(members["item"])
            if not isinstance(item, dict) or _tag_in(item) not in ("shape", "type", "sized"):
                raise wrong(item, 'an array, {"type": ...} or {"sized": ...}')
    return sized


def _show_sized(data: Any) -> str:
    item = data.get("item") and (data["item"].get("type") or show(data["item"]))
    return sized_text(data["sized"], data["sizes"], data.get("traits") or item)


def _clean_scalar(data: Any, _: Any) -> dict[str, Any]:
    members = fields(data, ("scalar", "dtype"))
    if not isinstance(scalar := members["scalar"], int):
        scalar = text.integer(scalar, "scalar", least=-(2**63))
    return {"scalar": scalar, "dtype": _clean_dtype(members["dtype"], "dtype")}


def _decode_scalar(data: Any, _: Find) -> Any:
    with suppress(OverflowError, TypeError, ValueError):
        scalar = _decode_dtype(data["dtype"]).type(data["scalar"])
        if isinstance(scalar, np.integer | np.bool_):
            return scalar
    raise ArgumentError(f"{brief(data)} is no NumPy integer")


def _clean_quant(value: Any) -> dict[str, Any]:
    members = fields(value, ("storage",), ("per_channel", "symmetric"))
    storage = text.string(members["storage"], "storage").lower()
    if storage not in ("int8", "uint8", "uint4", "int32"):
        raise wrong(members["storage"], "int8, uint8, uint4 or int32", "storage")
    return {
        "storage": storage,
        "per_channel": text.boolean(members.get("per_channel", False), "per_channel"),
        "symmetric": text.boolean(members.get("symmetric", True), "symmetric"),
    }


def _show_quant(content: Any) -> str:
    traits = (name for name in ("per_channel", "symmetric") if content[name])
    return " ".join(["quantised", content["storage"], *traits])


def _clean_dtype(value: Any, *path: str) -> str:
    name = text.string(value, *path)
    if _EXTRA_DTYPES.fullmatch(name.lower()):
        return name.lower()
    if re.search(r"[<>|=(\[{]", name):  # Byte orders, strings and records are kept as they are.
        return name
    for spelling in (name, name.lower()):
        if (dtype := _numpy_dtype(spelling)) is not None:
            return dtype_name(dtype)
    raise wrong(value, "a dtype such as float32, float16 or int8", *path)


@lru_cache(maxsize=256)
def _numpy_dtype(name: str) -> np.dtype[Any] | None:
    with suppress(TypeError, ValueError, DeprecationWarning):
        if name.isalnum():
            return np.dtype(name)
    return None


def _decode_dtype(name: str) -> np.dtype[Any]:
    try:
        return dtype_of(ast.literal_eval(name) if name.startswith(("[", "{")) else name)
    except (TypeError, ValueError, SyntaxError, RecursionError, ImportError) as error:
        raise ArgumentError(f"cannot make the dtype {brief(name)}: {error}") from None


def _decode_type(name: str, find: Find) -> type:
    if name.startswith("ml_dtypes."):
        return _decode_dtype(name.partition(".")[2]).type
    found = find(name)
    if isinstance(found, type) and type_name(found) == name:
        return found
    return _placeholder(name)


@cache
def _placeholder(name: str) -> type:
    """Return a class that has only the name of one that is not to be found."""
    module, _, local = name.rpartition(".")
    return type("Unknown", (), {"__module__": module or "builtins", "__qualname__": local})


def _decode_member(name: str, find: Find) -> Any:
    owner, _, member = name.rpartition(".")
    kind = find(owner)
    if isinstance(kind, enum.EnumType):
        with suppress(KeyError, TypeError):
            first, *flags = (kind[part] for part in member.split("|"))  # type: ignore[var-annotated]
            for flag in flags:
                first |= flag
            return first
    raise ArgumentError(f"no enum member {brief(name)}; name its module with --import")


def _decode_repr(content: str, _: Find) -> Any:
    if content.startswith("torch.") and content[6:].isidentifier():
        with suppress(ImportError):
            import torch

            if isinstance(dtype := vars(torch).get(content[6:]), torch.dtype):
                return dtype
    if spelt := re.fullmatch(r"np\.str_\('(\w*)'\)", content):
        return np.str_(spelt[1])
    return ReprOnly(content)


def _verbatim(content: Any, _: Any) -> Any:
    text.string(content)
    return content


# The first entry that matches a value, or whose tag is in an object, is taken.
TAGS: dict[str, Tag] = {
    "shape": Tag(
        matches=lambda value: type(value) is TensorSpec,
        encode=lambda spec: {
            "shape": list(spec.shape),
            "dtype": dtype_name(spec.dtype),
            **details(spec),
        },
        decode=_decode_array,
        clean=_clean_array,
        show=_show_array,
        whole=True,
    ),
    "type": Tag(
        matches=lambda value: type(value) is Opaque,
        encode=lambda value: type_name(value.type),
        decode=lambda name, find: Opaque(_decode_type(name, find)),
        show="<{}>".format,
    ),
    "sized": Tag(
        matches=lambda value: type(value) is Sized,
        encode=_encode_sized,
        decode=_decode_sized,
        clean=_clean_sized,
        show=_show_sized,
        whole=True,
    ),
    "quant": Tag(
        matches=lambda value: type(value) is QuantSpec,
        encode=QuantSpec._asdict,
        decode=lambda content, _: QuantSpec(**content),
        clean=lambda content, _: _clean_quant(content),
        show=_show_quant,
    ),
    "enum": Tag(
        matches=lambda value: isinstance(value, enum.Enum),
        encode=lambda member: f"{type_name(type(member))}.{member.name}",
        decode=_decode_member,
    ),
    "list": Tag(
        matches=lambda value: isinstance(value, list),
        encode=lambda items: [encode(item) for item in items],
        decode=lambda items, find: [decode(item, find) for item in items],
        clean=lambda items, clean: [clean(item) for item in text.array(items)],
        show=show,
        container=True,
    ),
    "dict": Tag(
        matches=lambda value: isinstance(value, dict),
        encode=lambda items: {str(name): encode(item) for name, item in items.items()},
        decode=lambda items, find: {name: decode(item, find) for name, item in items.items()},
        clean=lambda items, clean: {n: clean(v) for n, v in sorted(text.mapping(items).items())},
        show=lambda items: f"{{{', '.join(f'{n}: {show(v)}' for n, v in items.items())}}}",
        container=True,
    ),
    "set": Tag(
        matches=lambda value: isinstance(value, frozenset),
        encode=lambda items: sorted(map(repr, items)),
        decode=lambda items, _: frozenset(map(ReprOnly, items)),
        clean=lambda items, _: sorted(map(text.string, text.array(items))),
    ),
    "scalar": Tag(
        matches=lambda value: isinstance(value, np.bool_ | np.integer),
        encode=lambda scalar: {"scalar": scalar.item(), "dtype": dtype_name(scalar.dtype)},
        decode=_decode_scalar,
        clean=_clean_scalar,
        show=lambda data: str(data["scalar"]),
        whole=True,
    ),
    "dtype": Tag(
        matches=lambda value: isinstance(value, np.dtype),
        encode=dtype_name,
        decode=lambda name, _: _decode_dtype(name),
        clean=lambda name, _: _clean_dtype(name),
    ),
    "class": Tag(lambda value: isinstance(value, type), type_name, _decode_type),
    "int": Tag(lambda value: type(value) is int, hex, lambda n, _: int(n, 0), escape=True),
    "float": Tag(lambda value: type(value) is float, repr, lambda n, _: float(n), escape=True),
    "str": Tag(lambda value: False, str, lambda content, _: content, _verbatim, escape=True),
    "repr": Tag(lambda value: not isinstance(value, tuple), repr, _decode_repr, _verbatim),
}
