"""Hashes a function with all that it reads of its author's: values, helpers, modules and classes.

What that code itself writes is state, such as a counter or a cache, and does not count. The walk is
repeated until it finds no more state, since a write may be found after a read of the same thing.

`walk` goes through values and `bodies` through code, of which `uses` reads the bytecode.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any

from .contents import Digests
from .state import State
from .walk import Walk


def fingerprint(things: Sequence[Any], home: str) -> tuple[str, bool, bool]:
    """Return a hash, whether it covers everything, and whether a tensor in it requires a gradient.

    `home` is as for `packages.is_own`.
    """
    state, digests = State(), Digests()
    while True:
        known, walk = state.size(), Walk(home, state, digests)
        for thing in things:
            walk.call(thing)
        if state.size() == known:
            text = "\n".join(walk.words).encode(errors="backslashreplace")
            return hashlib.sha256(text).hexdigest(), walk.complete, walk.has_gradients
