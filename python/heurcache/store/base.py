"""The interface of every place that keeps rankings."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from ..model.errors import Error
from .record import Record

# (candidate name, version) -> True if it has passed a check. A failure is False, under the
# name from `failure_name`. Release 0.1 used the plain name, which counts for every family.
Verdicts: TypeAlias = dict[tuple[str, str], bool]

# Past this many records, a store drops those that were written longest ago.
MAX_RECORDS = 250_000


class StoreError(Error):
    """A store cannot be used. The message holds no password."""


class Unavailable(StoreError):
    """A store cannot be reached, so that asking again at once would only cost time."""


class Source(ABC):
    """Rankings to read. Reading creates and changes nothing. Any thread may call any method."""

    @abstractmethod
    def get(self, identity: str, operator: str, problem: str) -> Record | None: ...

    @abstractmethod
    def near(
        self, identity: str, operator: str, family: str, scale: float, count: int
    ) -> list[Record]:
        """Return a family's `count` next records above a scale, and as many at or below it."""

    @abstractmethod
    def verdicts(self, identity: str, operator: str) -> Verdicts: ...

    @abstractmethod
    def records(self) -> Iterator[Record]:
        """Yield every record, of every kind of machine."""


class Store(Source):
    """Rankings to read and write."""

    @abstractmethod
    def put(self, records: Iterable[Record]) -> None:
        """Merge each record over the stored one, and add its verdicts. Durable on return."""

    def defer(self, records: Iterable[Record]) -> None:
        """Like `put`, but as cheaply as the store allows."""
        self.put(records)

    def flush(self) -> None:
        """Complete what has been deferred, if that takes no long wait."""

    @abstractmethod
    def delete(self, records: Iterable[Record]) -> None:
        """Remove records. Their verdicts stay: an algorithm that failed is still not trusted."""

    def lease(self, identity: str, operator: str, problem: str, seconds: float) -> bool:
        """Claim the measuring of a problem for a time. False means that another host has it."""
        return True

    def release(self, identity: str, operator: str, problem: str) -> None:
        """Give up a lease that this process holds."""


def nearest(records: Iterable[Record], scale: float, count: int) -> list[Record]:
    """Return what `Source.near` does, of these records."""
    ordered = sorted(records, key=lambda record: record.scale)
    middle = sum(record.scale <= scale for record in ordered)
    return ordered[:middle][::-1][:count] + ordered[middle : middle + count]


def failure_name(candidate: str, family: str) -> str:
    """Return the name of the verdict that a candidate has failed a check in a family."""
    return f"{candidate}\t{family}"


def verdicts_of(record: Record) -> Verdicts:
    verdicts = {}
    for outcome in record.outcomes:
        if outcome.passed:
            verdicts[outcome.who] = True
        elif outcome.status == "failed":
            verdicts[failure_name(outcome.name, record.family), outcome.version] = False
    return verdicts


def candidate_name(verdict_name: str) -> str:
    return verdict_name.partition("\t")[0]


def add_verdicts(verdicts: Verdicts, more: Verdicts) -> None:
    for key, passed in more.items():
        verdicts[key] = passed and verdicts.get(key, True)
