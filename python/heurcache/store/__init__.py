"""Where rankings are kept between processes. Each kind of store is imported on first use."""

from functools import lru_cache, partial

from .base import Source, Store, StoreError
from .guarded import GuardedStore
from .location import default_path, for_this_host, label_of
from .record import Outcome, Record

__all__ = [
    "Outcome",
    "Record",
    "Source",
    "Store",
    "StoreError",
    "guarded_store",
    "label_of",
    "open_store",
    "substitute",
]

_substitutes: list[Store] = []


def open_store(location: str | None, *, patient: bool = True) -> Store:
    """Return the store that a `store` setting other than "none" names. Its faults are raised."""
    if location is not None and "://" in location:
        from .redis import RedisStore

        return RedisStore(location)
    from .pending import StoreWithPending

    path = location or default_path()
    return StoreWithPending(for_this_host(path), seed=path, patient=patient)


def substitute(store: Store) -> None:
    """Make this the store of every call that uses one, for the rest of the process."""
    _substitutes[:] = [store]
    guarded_store.cache_clear()


@lru_cache(maxsize=64)
def guarded_store(location: str | None, *, patient: bool = False) -> Store | None:
    """Return the store for use within calls, which none of its faults may break."""
    if location == "none":
        return None
    if _substitutes:
        return _substitutes[0]
    opener = partial(open_store, location, patient=patient)
    return GuardedStore(
        label_of(location), opener, remote="://" in (location or ""), patient=patient
    )
