"""A problem's arguments as JSON data: checked, and spelt as `problem.to_json` spells them.

Names of types and enums stay text here. Nothing is looked up or imported.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from ..model.specs import MAX_ALIGNMENT, NUMPY, contiguous_strides
from . import text
from .text import Malformed, fields, inside, wrong

_MAX_AXES = 64
_SHORT_ARRAY = re.compile(r"\s*((?:u?int|b?float|complex|bool)\w*)\s*\[([^\[\]]*)\]\s*", re.I)
# NumPy knows these only once ml_dtypes is imported.
_EXTRA_DTYPES = re.compile(r"bfloat16|float[468]_e\w+|u?int[124]|b?complex32")
_ARRAY_DETAILS = ("dtype", "strides", "device", "alignment", "kind", "quant")
_NAMED = ("type", "class", "enum", "repr")
_TAGS = ("shape", "list", "dict", "set", "dtype", "quant", "scalar", "int", "float", "str", *_NAMED)


def clean_arguments(arguments: Any, *, short: bool = False) -> dict[str, Any]:
    """Return the arguments in their one spelling. With `short`, "float32[2,3]" is an array."""
    cleaned = {}
    for name, value in text.mapping(arguments).items():
        if name.strip() in cleaned:
            raise Malformed("it is given twice", name)
        with inside(name):
            cleaned[name.strip()] = _clean(value, short, 0)
    return cleaned


def escaped(value: Any, tagged: bool = False) -> Any:
    """Return arguments as a workload spells them, where a string may look like an array."""
    if isinstance(value, str):
        return {"str": value} if _SHORT_ARRAY.fullmatch(value) else value
    if isinstance(value, list):
        return [escaped(item, True) for item in value]
    if isinstance(value, dict) and (not tagged or value.keys() & {"list", "dict"}):
        return {name: escaped(item, not tagged) for name, item in value.items()}
    return value


def problem_text(arguments: Mapping[str, Any]) -> str:
    return json.dumps(arguments, separators=(",", ":"))


def unordered(problem: str) -> str:
    """Return a name for a problem that survives a formatter's sorting of keys."""
    return json.dumps(json.loads(problem), sort_keys=True)


def describe(operator: str, problem: str) -> str:
    """Return a stored problem as a call, without the arguments that are None or False."""
    arguments = json.loads(problem).items()
    shown = (f"{n}={_show(v)}" for n, v in arguments if v is not None and v is not False)
    return f"{operator}({', '.join(shown)})"


def _show(value: Any) -> str:
    if isinstance(value, list):
        return f"({', '.join(map(_show, value))})"
    if not isinstance(value, dict) or not value:
        return repr(value)
    if "shape" in value:
        notes = [
            _show({key: value[key]}) if key == "quant" else f"{key}={value[key]}"
            for key in _ARRAY_DETAILS[1:]
            if key in value
        ]
        array = f"{value['dtype']}[{','.join(map(str, value['shape']))}]"
        return f"{array}({', '.join(notes)})" if notes else array
    tag, content = next(iter(value.items()))
    if tag == "quant":
        traits = (name for name in ("per_channel", "symmetric") if content[name])
        return " ".join(["quantised", content["storage"], *traits])
    if tag == "dict":
        return f"{{{', '.join(f'{name}: {_show(item)}' for name, item in content.items())}}}"
    return _show(content) if tag == "list" else f"<{content}>" if tag == "type" else str(content)


def _clean(value: Any, short: bool, depth: int) -> Any:
    if depth > text.MAX_DEPTH:
        raise text.too_deep()
    if isinstance(value, list):
        return [_clean(item, short, depth + 1) for item in value]
    if isinstance(value, dict):
        return _tagged(value, short, depth)
    if short and isinstance(value, str) and (match := _SHORT_ARRAY.fullmatch(value)):
        sizes = match[2].strip().removesuffix(",")
        return _array({"dtype": match[1], "shape": sizes.split(",") if sizes else []})
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if isinstance(value, int) and value.bit_length() > 64:
        return {"int": hex(value)}
    return value


def _tagged(value: dict[str, Any], short: bool, depth: int) -> Any:
    names = {name.strip().lower() for name in text.mapping(value)}
    if "shape" in names:
        return _array(fields(value, ("shape",), _ARRAY_DETAILS))
    if "scalar" in names:
        members = fields(value, ("scalar", "dtype"))
        scalar = members["scalar"]
        if not isinstance(scalar, int):
            scalar = text.integer(scalar, "scalar", least=-(2**63))
        return {"scalar": scalar, "dtype": _dtype(members["dtype"])}
    if len(value) != 1 or not names <= set(_TAGS):
        raise wrong(value, f"an object with one of the keys {', '.join(_TAGS)}")
    (tag,), (content,) = names, value.values()
    if tag == "dtype":
        return {tag: _dtype(content)}
    with inside(tag):
        if tag == "list":
            return {tag: _clean(text.array(content), short, depth + 1)}
        if tag == "dict":
            items = sorted(text.mapping(content).items())
            return {tag: {name: _clean(item, short, depth + 2) for name, item in items}}
        if tag == "set":
            return {tag: sorted(map(text.string, text.array(content)))}
        if tag == "quant":
            return {tag: _quant(content)}
        spelt = text.string(content)
        if tag in ("int", "float"):
            try:
                return _clean(int(spelt, 0) if tag == "int" else float(spelt), short, depth)
            except ValueError:
                raise wrong(content, "a number") from None
        return content if tag == "str" else {tag: content if tag == "repr" else spelt}


def _array(members: Mapping[str, Any]) -> dict[str, Any]:
    shape = [text.integer(size, "shape") for size in text.array(members["shape"], "shape")]
    if len(shape) > _MAX_AXES:
        raise wrong(shape, f"{_MAX_AXES} axes at most", "shape")
    array: dict[str, Any] = {"shape": shape, "dtype": _dtype(members.get("dtype", "float32"))}
    given = {name: value for name, value in members.items() if value is not None}
    if "strides" in given:
        listed = text.array(given["strides"], "strides")
        strides = tuple(text.integer(step, "strides", least=-(2**63)) for step in listed)
        if len(strides) != len(shape):
            raise wrong(listed, f"{len(shape)} strides, in bytes", "strides")
        known = _numpy_dtype(array["dtype"])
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
            array["quant"] = _quant(given["quant"])
    return array


def _quant(value: Any) -> dict[str, Any]:
    members = fields(value, ("storage",), ("per_channel", "symmetric"))
    storage = text.string(members["storage"], "storage").lower()
    if storage not in ("int8", "uint8", "uint4", "int32"):
        raise wrong(members["storage"], "int8, uint8, uint4 or int32", "storage")
    return {
        "storage": storage,
        "per_channel": text.boolean(members.get("per_channel", False), "per_channel"),
        "symmetric": text.boolean(members.get("symmetric", True), "symmetric"),
    }


def _dtype(value: Any) -> str:
    name = text.string(value, "dtype")
    if _EXTRA_DTYPES.fullmatch(name.lower()):
        return name.lower()
    if re.search(r"[<>|=(\[{]", name):  # Byte orders, strings and records are kept as they are.
        return name
    for spelling in (name, name.lower()):
        if (dtype := _numpy_dtype(spelling)) is not None:
            return str(dtype)
    raise wrong(value, "a dtype such as float32, float16 or int8", "dtype")


@lru_cache(maxsize=256)
def _numpy_dtype(name: str) -> np.dtype[Any] | None:
    with suppress(TypeError, ValueError, DeprecationWarning):
        if name.isalnum():
            return np.dtype(name)
    return None
