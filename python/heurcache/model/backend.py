"""What the tuner and users' algorithms need from a device."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy.typing as npt

from .settings import Settings
from .specs import TensorSpec


class Backend(ABC):
    """One device. Methods that take arrays accept every kind of array that lives on it."""

    # "cpu" or "cuda".
    name: str

    def tiers(self, settings: Settings) -> Sequence[str]:
        """Return the dispatch table's back ends to look in, the vendor's first."""
        return (self.name,)

    @abstractmethod
    def identity(self, settings: Settings) -> Mapping[str, str]:
        """Return all that a timing depends on besides the problem. Rankings are filed under it."""

    @abstractmethod
    def time(self, run: Callable[[], Any], repeats: int) -> tuple[float, Any]:
        """Return the seconds for `repeats` runs together, and the last result."""

    def settle(self) -> None:  # noqa: B027
        """Wait for what the last trial left running, so that it does not slow the next."""

    def lost(self) -> str | None:
        """Wait for queued work. Return the error if the device can no longer be used."""
        return None

    def waited(self, *, whole_process: bool) -> float:
        """Return the seconds for which this thread, or all, have been kept from running so far."""
        return 0.0

    def busy(self, arrays: Sequence[Any]) -> str | None:
        """Return why nothing may be timed or awaited just now, else None."""
        return None

    @abstractmethod
    def free_memory(self) -> int:
        """Return the bytes that trials could allocate."""

    @abstractmethod
    def empty(self, spec: TensorSpec) -> Any:
        """Allocate an array with the spec's kind, shape, strides, dtype and alignment."""

    @abstractmethod
    def clone(self, arrays: Sequence[Any]) -> list[Any]:
        """Copy arrays, keeping kinds, strides, alignment and the memory that they share.

        Raises TypeError for a kind that it cannot make.
        """

    @abstractmethod
    def to_host(self, array: Any) -> npt.NDArray[Any]:
        """Return an array's current values: a view where that is possible, else a copy."""

    @abstractmethod
    def assign(self, array: Any, values: npt.NDArray[Any]) -> None:
        """Write host values of the same shape and dtype into an array."""

    @abstractmethod
    def host_function(
        self, function: Callable[..., Any], scratch: int | None, stream: bool
    ) -> Callable[..., Any]:
        """Wrap a user's algorithm so that it runs on this device.

        The wrapper passes its arguments on, adding `scratch=` (that many bytes) unless it is None,
        and `stream=` if asked.
        """
