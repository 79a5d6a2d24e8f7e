"""Lets threadpoolctl see and limit the threads of the native kernels."""

import threadpoolctl

from .settings import limit_threads, process_threads, thread_limit


class _Count(int):
    """threadpoolctl ends a limit by setting the count that it read before. This one remembers the
    limit under which it was read, so that none is left behind, whatever has changed meanwhile."""

    limit: int | None

    def __reduce__(self) -> tuple[type[int], tuple[int]]:
        return int, (int(self),)


class _Controller(threadpoolctl.LibController):  # type: ignore[misc]
    """The pool has no size of its own: each plan has a thread count, taken from the settings."""

    user_api = "heurcache"
    internal_api = "heurcache"
    filename_prefixes = ("_core",)
    check_symbols = ("heurcache_core",)

    def get_num_threads(self) -> int:
        count = _Count(min(process_threads(), thread_limit() or process_threads()))
        count.limit = thread_limit()
        return count

    def set_num_threads(self, num_threads: int) -> None:
        limit_threads(num_threads.limit if type(num_threads) is _Count else max(num_threads, 1))

    def get_version(self) -> None:
        return None


threadpoolctl.register(_Controller)
