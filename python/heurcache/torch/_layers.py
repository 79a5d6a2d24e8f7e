"""The class that models saved by release 0.1 name for their convolutions."""

from typing import Any

from torch import nn

from ._forward import Call


class HeurcacheConv2d(nn.Conv2d):  # type: ignore[misc]
    """Loads as the `nn.Conv2d` that `accelerate` would give."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.__class__ = nn.Conv2d
        Call(self)
