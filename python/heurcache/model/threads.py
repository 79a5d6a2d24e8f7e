"""Lets threadpoolctl see and limit the threads of the native kernels."""

import threadpoolctl

from .settings import limit_threads, process_threads, thread_limit


class _Controller(threadpoolctl.LibController):  # type: ignore[misc]
    """The pool has no size of its own: each plan has a thread count, taken from the settings."""

    user_api = "heurcache"
    internal_api = "heurcache"
    filename_prefixes = ("_core",)
    check_symbols = ("heurcache_core",)

    def get_num_threads(self) -> int:
        return min(process_threads(), thread_limit() or process_threads())

    def set_num_threads(self, num_threads: int) -> None:
        # threadpoolctl ends a limit by setting the earlier count, which must leave no cap behind.
        restoring = num_threads >= process_threads()
        limit_threads(None if restoring else max(num_threads, 1))

    def get_version(self) -> None:
        return None


threadpoolctl.register(_Controller)
