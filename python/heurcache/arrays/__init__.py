"""Adapters for each kind of array: NumPy, PyTorch, CuPy, PyCUDA and other DLPack producers.

`layout` reads any array's spec and address. `host` and `gpu` view, allocate and copy arrays in each
kind of memory, and `coercion` says which objects a built-in operator accepts as arrays.
"""

from .host import share
from .layout import address_of, locate, overlapping, spec_of

__all__ = ["address_of", "locate", "overlapping", "share", "spec_of"]
