"""Waits for other libraries' thread pools to stop spinning.

OpenBLAS's workers spin for about 0.1 s after a call, and halve the speed of a threaded candidate
that is timed meanwhile. Linux says which threads are running; elsewhere nothing is awaited.
"""

import threading
import time

from ...model import machine

_PATIENCE = 0.2
_RETRY_AFTER = 5.0

_given_up_until = 0.0


def wait() -> None:
    global _given_up_until
    start = time.monotonic()
    if start < _given_up_until:
        return
    for _ in range(round(_PATIENCE / 0.001)):
        if not _native_threads_running():
            return
        if time.monotonic() - start > _PATIENCE:
            break
        time.sleep(0.001)
    # That is the application's own work, and waiting for it would never end.
    _given_up_until = start + _RETRY_AFTER


def _native_threads_running() -> bool:
    tasks = set(machine.own_threads())
    tasks -= {str(thread.native_id) for thread in threading.enumerate()}
    tasks.discard(str(threading.get_native_id()))
    return any(map(machine.is_running, tasks))
