"""How much memory trials may take.

They must fit in what is free. Unless the user has asked for them, they must also leave the process
within twice the size that it has during the call itself.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ..model import machine
from ..model.algorithm import Untunable
from ..model.backend import Backend
from ..model.report import format_bytes
from ..model.settings import current

# Up to this many bytes, only a limit on the address space is worth the time of asking the system.
_NEGLIGIBLE = 1 << 20

# Trials of a small process may take this much, though that is more than it has itself.
_ALWAYS_FAIR = 128 << 20

_asked: ContextVar[bool] = ContextVar("heurcache.asked_to_tune", default=False)


@contextmanager
def on_request() -> Iterator[None]:
    """Within the block, trials may take all the memory that is free."""
    token = _asked.set(True)
    try:
        yield
    finally:
        _asked.reset(token)


def room(backend: Backend, *, held: int = 0, result: int = 0) -> int:
    """Return the further bytes that trials may take.

    They have `held` bytes already, and the call itself has yet to allocate `result` bytes.
    """
    free = backend.free_memory()
    if backend.name != "cpu" or _asked.get() or current().mode == "tune":
        return free
    resident = machine.resident_memory()
    if resident is None:
        return free
    return min(free, max(resident - held + 2 * result, _ALWAYS_FAIR) - held)


def require(backend: Backend, needed: int, *, held: int = 0, result: int = 0) -> None:
    """Raise `Untunable` unless there is `room` for the further bytes that trials need."""
    if needed <= _NEGLIGIBLE and not machine.is_cramped():
        return
    if max(needed, 1) > room(backend, held=held, result=result):
        fits = needed < backend.free_memory()
        cause = "would more than double the process" if fits else "is more memory than is free"
        reason = f"trials need {format_bytes(held + needed)} of memory, which {cause}"
        raise Untunable(reason, retry=not fits)
