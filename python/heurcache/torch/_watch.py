"""Notices writes to weights.

A tensor's version misses some writes: those of fused optimisers, of batch norm's statistics, and
any through `.data`. So a watched storage is made copy-on-write, with nothing to share it. Whatever
asks PyTorch for a pointer to write through ends that state, in place and without a copy. Some
readers ask for one too, so a checksum then tells whether the values have changed.
"""

from __future__ import annotations

import ctypes
import itertools
import os
import threading
import zlib
from collections.abc import Hashable, Sequence
from itertools import compress
from operator import attrgetter
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch._C._dynamo.guards import TensorGuards
from torch.optim.optimizer import register_optimizer_step_post_hook

from ._resizing import allow_resizing

_is_marked, _VERSION = torch._C._is_cow_tensor, attrgetter("_version")


class _Storages:
    """Gives the contents of each storage a serial, which stays until they change."""

    def __init__(self) -> None:
        self._known: WeakKeyDictionary[Any, tuple[int, int | None]] = WeakKeyDictionary()
        self._serials = itertools.count()
        # A write shows only until the storage is marked again, so other watches are told of that.
        self.generation = 0
        self.optimiser_steps = 0
        self._reset_lock()
        os.register_at_fork(after_in_child=self._reset_lock)
        register_optimizer_step_post_hook(self._count_step)

    def serial(self, tensor: torch.Tensor) -> int:
        storage = tensor.untyped_storage()
        with self._lock:
            known = self._known.get(storage)
            if known is None or not (known[1] is None or _is_marked(tensor)):
                checksum = _checksum(tensor) if _mark(tensor) else None
                if known is None or known[1] != checksum:
                    self.generation += known is not None
                    known = self._known[storage] = next(self._serials), checksum
            return known[0]

    def _count_step(self, *_: Any) -> None:
        self.optimiser_steps += 1

    def _reset_lock(self) -> None:
        self._lock = threading.RLock()


def _mark(tensor: torch.Tensor) -> bool:
    """Return False for memory that is not PyTorch's own: NumPy's, a file's or shared memory."""
    allow_resizing()
    try:
        torch._lazy_clone(tensor.detach())
    except RuntimeError:
        # Memory that an `out=` has grown is marked all the same.
        return bool(_is_marked(tensor))
    return True


def _checksum(tensor: torch.Tensor) -> int:
    start = tensor.const_data_ptr() - tensor.storage_offset() * tensor.element_size()
    return zlib.crc32((ctypes.c_char * tensor.untyped_storage().nbytes()).from_address(start))


_storages = _Storages()


class Watch:
    """`keys` has one for each tensor, which is the same in any watch while its values are."""

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        self._generation, self._steps = _storages.generation, _storages.optimiser_steps
        serials = list(map(_storages.serial, tensors))
        self._marked = list(map(_is_marked, tensors))
        # `x.data = x.data[:n]` keeps the address.
        self._layouts = TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
        self._versioned = [not (_is_marked(x) or x.is_inference()) for x in tensors]
        self._versions = list(map(_VERSION, compress(tensors, self._versioned)))
        self._all_marked = all(self._marked)
        self.keys: list[Hashable] = [
            (serial, x.storage_offset(), x.shape, x.stride(), x.dtype)
            + (() if marked else (self._steps, versioned and x._version))
            for serial, x, marked, versioned in zip(
                serials, tensors, self._marked, self._versioned, strict=True
            )
        ]

    def holds(self, tensors: Sequence[torch.Tensor]) -> bool:
        """Return whether tensors at the same addresses have surely kept their values."""
        return (
            self._generation == _storages.generation
            and all(map(_is_marked, compress(tensors, self._marked)))
            and self._layouts.check(*tensors)
            and (self._all_marked or self._others_hold(tensors))
        )

    def _others_hold(self, tensors: Sequence[torch.Tensor]) -> bool:
        versions = list(map(_VERSION, compress(tensors, self._versioned)))
        return versions == self._versions and self._steps == _storages.optimiser_steps
