"""Times a stretch of measuring, and tells whether other work got in its way."""

import time

from ..model.backend import Backend

# Timings are doubted if the threads waited for this share of the time, and at least this long.
_CONTENDED_SHARE = 0.15
_LEAST_WAIT = 0.002


def is_contended(waited: float, seconds: float) -> bool:
    return waited > max(_CONTENDED_SHARE * seconds, _LEAST_WAIT)


class Stopwatch:
    def __init__(self, backend: Backend, *, whole_process: bool = False) -> None:
        self._backend, self._whole = backend, whole_process
        self._start = time.perf_counter()
        self._waited = backend.waited(whole_process=whole_process)

    def elapsed(self) -> float:
        return time.perf_counter() - self._start

    def waited(self) -> float:
        return self._backend.waited(whole_process=self._whole) - self._waited

    def worked(self) -> float:
        """Return the seconds without the waits, which would have befallen other work as well."""
        return max(-self.waited() + self.elapsed(), 0.0)

    def contended(self) -> bool:
        return is_contended(self.waited(), self.elapsed())
