"""The CPU back end."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from ...arrays import host
from ...model import machine
from ...model.backend import Backend
from ...model.settings import Settings
from ...model.specs import TensorSpec
from . import contention, identity, quiet


class CpuBackend(Backend):
    name = "cpu"

    def isa(self, settings: Settings) -> str:
        """Return the best instruction set of this machine that the settings allow."""
        return identity.instruction_set(settings.isa)

    def identity(self, settings: Settings) -> Mapping[str, str]:
        return identity.describe(self.isa(settings), settings.threads)

    def time(self, run: Callable[[], Any], repeats: int) -> tuple[float, Any]:
        earlier = range(repeats - 1)
        start = time.perf_counter()
        for _ in earlier:
            run()
        result = run()
        return time.perf_counter() - start, result

    def settle(self) -> None:
        quiet.wait()

    def waited(self, *, whole_process: bool) -> float:
        return contention.waited(whole_process)

    def free_memory(self) -> int:
        return machine.free_memory()

    def empty(self, spec: TensorSpec) -> Any:
        return host.empty(spec)

    def clone(self, arrays: Sequence[Any]) -> list[Any]:
        return host.clone(arrays)

    def to_host(self, array: Any) -> npt.NDArray[Any]:
        return host.view(array)

    def assign(self, array: Any, values: npt.NDArray[Any]) -> None:
        np.copyto(host.view(array), values)

    def host_function(
        self, function: Callable[..., Any], scratch: int | None, stream: bool
    ) -> Callable[..., Any]:
        if scratch is None and not stream:
            return function

        def call(*args: Any, **kwargs: Any) -> Any:
            if scratch is not None:
                kwargs["scratch"] = host.aligned_bytes(scratch)
            if stream:
                kwargs["stream"] = None
            return function(*args, **kwargs)

        return call


CPU = CpuBackend()
