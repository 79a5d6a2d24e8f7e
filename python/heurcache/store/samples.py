"""Samples: the arguments of real calls, kept beside a workload for offline trials.

Each is an uncompressed `.npz` file of plain arrays, with a manifest that says how they make up the
arguments. Nothing is pickled.
"""

from __future__ import annotations

import hashlib
import io
import json
import os
import zipfile
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from ..model import text
from ..model.errors import FileFormatError, brief
from ..model.interrupts import propagate
from ..model.text import Malformed, inside
from .workload import MAX_LINE, Entry, entry_from

FORMAT = 1
MAX_BYTES = 64 << 20
MAX_ARRAYS = 1024

_MANIFEST = "manifest"
_KINDS = "biufcmM"
_NUMBERS = (bool, int, float, complex)
_SEQUENCES = {"list": list, "tuple": tuple}
# For the headers of the archive and its members.
_MAX_FILE = MAX_BYTES + MAX_LINE + 512 * (MAX_ARRAYS + 1)

Arrays = dict[str, npt.NDArray[Any]]


class Sample(NamedTuple):
    """The problem that a call posed, and those of its arguments that are arrays or numbers."""

    entry: Entry
    values: Mapping[str, Any]


class NotPlain(Exception):
    """A value is not made of plain arrays and numbers."""


def folder_of(workload: str) -> str:
    return f"{workload}.samples"


def prefix_of(operator: str, family: str | None = None) -> str:
    """Return how the names of an operator's sample files start, or those of one of its families."""
    names = [operator] if family is None else [operator, family]
    return "".join(
        hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:10] + "-"
        for name in names
    )


def flatten(value: Any, arrays: Arrays, depth: int = 0) -> list[Any]:
    """Add a value's arrays to `arrays`, and return its description. Raises `NotPlain`."""
    kind = type(value)
    if kind in (list, tuple):
        kinds = set(map(type, value))
        if len(kinds) == 1 and kinds <= set(_NUMBERS):
            form, array = f"{kind.__name__} of numbers", np.array(value)
        elif depth < 8:
            return [kind.__name__, *(flatten(item, arrays, depth + 1) for item in value)]
        else:
            raise NotPlain
    elif kind is np.ndarray or kind in _NUMBERS or isinstance(value, np.generic):
        form = "array" if kind is np.ndarray else "number" if kind in _NUMBERS else "scalar"
        array = np.asarray(value)
    else:
        raise NotPlain
    # NumPy makes floats of integers that fit none of its types.
    rounded = form.endswith("numbers") and kinds == {int} and array.dtype.kind == "f"
    if array.dtype.kind not in _KINDS or rounded or len(arrays) >= MAX_ARRAYS:
        raise NotPlain
    arrays[name := f"array{len(arrays)}"] = array
    return [form, name]


def encode(entry: Entry, described: Mapping[str, Any], arrays: Arrays) -> bytes:
    """Equal samples give equal bytes."""
    manifest = {"format": FORMAT, "call": json.loads(entry.line()), "values": described}
    members = {_MANIFEST: np.frombuffer(json.dumps(manifest).encode(), np.uint8), **arrays}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in members.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w") as member:
                np.save(member, array, allow_pickle=False)
    return buffer.getvalue()


def files_beside(workload: str) -> list[str]:
    folder = folder_of(workload)
    names = sorted(os.listdir(folder)) if os.path.isdir(folder) else []
    return [os.path.join(folder, n) for n in names if n.endswith(".npz") and n[0] != "."]


def content_of(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(_MAX_FILE + 1)


def read_sample(path: str, content: bytes | None = None) -> Sample:
    """Read a file, or its `content` if that has come from another machine."""
    content = content_of(path) if content is None else content
    try:
        arrays = _arrays(content)
        if _MANIFEST not in arrays:
            raise Malformed("it has no manifest")
        manifest = text.parse(arrays[_MANIFEST].tobytes().decode())
        text.check_format(manifest, FORMAT)
        members = text.fields(manifest, ("format", "call", "values"))
        with inside("call"):
            entry = entry_from(members["call"], path)
        described = text.mapping(members["values"]).items()
        return Sample(entry, {name: _value(each, arrays) for name, each in described})
    except Exception as error:  # zipfile and NumPy raise a dozen kinds for a damaged file.
        propagate(error)
        cause = str(error) or type(error).__name__
        raise FileFormatError(
            f"{path}: the sample cannot be read: {cause}. Delete the file, or record it again"
        ) from None


def _arrays(content: bytes) -> Arrays:
    too_large = Malformed(f"it is larger than the limit of {MAX_BYTES >> 20} MiB")
    if len(content) > _MAX_FILE:
        raise too_large
    arrays = {}
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(member.file_size for member in archive.infolist()) > _MAX_FILE:
            raise too_large
        for name in archive.namelist():
            # Reading the member whole makes zipfile test its checksum.
            array = np.lib.format.read_array(io.BytesIO(archive.read(name)), allow_pickle=False)
            if array.dtype.kind not in _KINDS:
                raise Malformed(f"{brief(name)} holds {array.dtype}, not numbers")
            arrays[name.removesuffix(".npy")] = array
    return arrays


def _value(described: Any, arrays: Arrays) -> Any:
    match described:
        case ["list" | "tuple" as kind, *items]:
            return _SEQUENCES[kind](_value(item, arrays) for item in items)
        case [_, str(name)] if name not in arrays:
            raise Malformed(f"it lacks the array {brief(name)}")
        case ["list of numbers" | "tuple of numbers" as form, str(name)]:
            return _SEQUENCES[form.split()[0]](arrays[name].tolist())
        case ["array", str(name)]:
            return arrays[name]
        case ["scalar", str(name)]:
            return arrays[name].reshape(())[()]
        case ["number", str(name)]:
            return arrays[name].item()
    raise Malformed(f"{brief(described)} describes no value")
