"""Arrays and items of sets, as texts that are the same in every process."""

from __future__ import annotations

import enum
import hashlib
from typing import Any

import numpy as np

ATOMS = frozenset((bool, int, float, complex, str, bytes, range, type(None), type(...)))
_PIECE = 1 << 18


class Digests:
    """Hashes each array's elements once, however often the walk is repeated."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[Any, str]] = {}

    def of(self, array: Any, host: Any) -> str:
        if id(array) not in self._known:
            digest = hashlib.sha256()
            flat = host.reshape(-1) if host.flags.c_contiguous else host.flat
            for start in range(0, host.size, _PIECE):
                digest.update(flat[start : start + _PIECE].view(np.uint8).data)
            self._known[id(array)] = array, digest.hexdigest()
        return self._known[id(array)][1]


def text_of(value: Any) -> str | None:
    """Return a value that never changes as text, if it has one."""
    if type(value) is tuple:
        texts = list(map(text_of, value))
        return str(texts) if all(texts) else None
    if type(value) in ATOMS or isinstance(value, np.generic | np.dtype | enum.Enum):
        return repr(value)
    return value.__name__ if isinstance(value, type) else None
