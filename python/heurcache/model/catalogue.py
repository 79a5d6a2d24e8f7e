"""The built-in operators, as the parts below `ops` know them."""

from collections.abc import Callable
from types import ModuleType

# Each name, with the function that imports and returns its module. `ops` fills this in.
BUILT_INS: dict[str, Callable[[], ModuleType]] = {}


def is_private(name: str) -> bool:
    """Return whether this is a built-in that only heurcache's own front ends call."""
    return name in BUILT_INS and name.startswith("heurcache.")
