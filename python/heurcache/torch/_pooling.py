"""Max pooling between fused layers. PyTorch's also finds each maximum's place, and is slower."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import nn

from ._layers import empty, pair, takes, to_numpy


class MaxPool:
    """Gives what its module would, bit for bit but for the sign of a zero."""

    def __init__(self, module: nn.MaxPool2d) -> None:
        self._module = module
        options = module.kernel_size, module.stride or module.kernel_size, module.padding
        self._axes = list(zip(*map(pair, options), strict=True))
        self._ordinary = (
            not module.ceil_mode
            and pair(module.dilation) == (1, 1)
            and all(size in (2, 3) and pad in (0, 1) and step > 0 for size, step, pad in self._axes)
        )

    def __call__(self, x: Any) -> Any:
        if not (self._ordinary and takes(x) and x.ndim == 4 and _suits(x)):
            return self._module(x)
        rows, columns = (
            (length + 2 * pad - size) // step + 1
            for length, (size, step, pad) in zip(x.shape[2:], self._axes, strict=True)
        )
        batch, channels, _, width = x.shape
        out = empty((batch, channels, rows, columns), True)
        by_rows = np.empty((batch, rows, width, channels), np.float32)
        _maxima(to_numpy(x).transpose(0, 2, 3, 1), by_rows, *self._axes[0])
        _maxima(by_rows.swapaxes(1, 2), out.numpy().transpose(0, 3, 2, 1), *self._axes[1])
        return out


def _suits(x: torch.Tensor) -> bool:
    _, channels, height, width = x.shape
    large = channels >= 16 and min(height, width) >= 3
    return bool(large and x.is_contiguous(memory_format=torch.channels_last))


def _maxima(x: Any, out: Any, size: int, step: int, pad: int) -> None:
    """Pool along the second axis."""
    count = out.shape[1]
    taps = [offset - pad for offset in range(size)]
    # Only the windows at the two ends can reach into the padding.
    inner = slice(int(pad > 0), min((x.shape[1] - 1 - taps[-1]) // step + 1, count))
    first, *others = (
        x[:, inner.start * step + tap :: step][:, : inner.stop - inner.start] for tap in taps
    )
    for other in others:
        first = np.maximum(first, other, out=out[:, inner])
    for place in (*range(inner.start), *range(inner.stop, count)):
        start = place * step - pad
        x[:, max(start, 0) : start + size].max(axis=1, out=out[:, place])
