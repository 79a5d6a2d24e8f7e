"""Windows that slide over any number of axes, as in convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..model.errors import bad_argument
from ..model.problem import visible
from ..model.specs import TensorSpec
from .arguments import is_integer

LARGEST = 2**31 - 1

# For each rank.
NAMES = {1: ("length",), 2: ("height", "width"), 3: ("depth", "height", "width")}


class Axis(NamedTuple):
    """How a window moves along one axis. `before` and `after` are the padding."""

    length: int
    taps: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def reach(self) -> int:
        """The number of inputs from the first tap to the last."""
        return (self.taps - 1) * self.dilation + 1

    @property
    def outputs(self) -> int:
        return (self.before + self.length + self.after - self.reach) // self.stride + 1


def per_axis(
    operator: str,
    name: str,
    value: Any,
    rank: int,
    least: int = 1,
    *,
    whole: Any = None,
    allowed: str = "",
) -> tuple[int, ...]:
    """Read an int, or one for each of `rank` axes.

    If the value is only part of an argument, errors show the `whole` and say what is `allowed`.
    """
    if type(value) is int and least <= value <= LARGEST:
        return (value,) * rank
    items = tuple(value) if isinstance(value, tuple | list) else (value,) * rank
    integers = all(map(is_integer, items))
    if integers and len(items) == rank and least <= min(items) and max(items) <= LARGEST:
        return tuple(map(int, items))
    several = {1: "a sequence of one", 2: "a pair"}.get(rank, rank)
    allowed = allowed or f"an int from {least} to {LARGEST}, or {several} of them"
    shown = visible(value if whole is None else whole)
    raise bad_argument(operator, name, shown, allowed, wrong_type=not integers)


def check_fit(operator: str, axes: Sequence[Axis]) -> None:
    """Raise unless a window fits the padded input on every axis."""
    for name, axis in zip(NAMES[len(axes)], axes, strict=True):
        if axis.outputs < 1:
            padding = axis.before, axis.after
            allowed = f"at least {axis.reach - sum(padding)}: the kernel spans {axis.reach}"
            raise bad_argument(
                operator, f"x's {name}", axis.length, f"{allowed}, and padding is {padding}"
            )


def native_attributes(axes: Sequence[Axis]) -> dict[str, Any]:
    """Return the attributes by which native kernels know the windows."""
    _, _, stride, dilation, before, after = zip(*axes, strict=True)
    return {"stride": stride, "dilation": dilation, "pad_before": before, "pad_after": after}


def stored_channels_last(x: TensorSpec) -> bool:
    """Return whether channels are the fastest axis of (batch, channels, ...)."""
    _, channel, *strides = map(abs, x.strides)
    steps = [step for step, size in zip(strides, x.shape[2:], strict=True) if size > 1]
    if x.shape[1] > 1 and steps and 0 not in x.shape[2:]:
        return 0 < channel < min(steps)
    # Both orders describe this memory; only the strides of axes of length 1 tell which was meant.
    return 0 < channel <= strides[-1] and channel < strides[0]
