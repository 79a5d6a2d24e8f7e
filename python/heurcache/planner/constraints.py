"""Which candidates a task's kernel key and settings allow, and the heuristic's order of them."""

import math
from collections.abc import Iterable, Sequence

from .._core import KernelKey
from ..model.algorithm import Algorithm, Candidate, Definition, Task
from ..model.settings import PRECISIONS, Settings
from ..model.specs import dtype_name
from ..store import Outcome, Record


class Refusal(Exception):
    """Why a candidate cannot serve. `needs` is the workspace limit at which it could."""

    def __init__(self, reason: str, needs: int | None = None) -> None:
        super().__init__(reason)
        self.needs = needs

    def detached(self) -> "Refusal":
        """Return it for keeping. Its traceback would keep the caller's arguments alive."""
        self.__traceback__ = self.__context__ = self.__cause__ = None
        return self


def over_limit(needs: int, limit: int) -> Refusal:
    return Refusal(f"needs a workspace_limit of at least {needs} bytes, not {limit}", needs)


def kernel_key(task: Task) -> KernelKey:
    first = task.first
    if first is None:
        return KernelKey(task.backend.name)
    return KernelKey(task.backend.name, first.layout, first.dtype)


def matching(task: Task) -> list[Algorithm]:
    """Return the algorithms of every tier of the dispatch table that matches, first tier first."""
    definition: Definition = task.problem.owner
    definition.load(task.backend.name)
    tiers = definition.kernels.tiers(task.backend.tiers(task.settings), kernel_key(task))
    return [algorithm for tier in tiers for algorithm in tier]


def mismatch(task: Task, algorithm: Algorithm) -> str:
    """Return why an algorithm is in none of the matching tiers."""
    key = kernel_key(task)
    if algorithm.backend not in (None, *task.backend.tiers(task.settings)):
        if algorithm.backend in task.backend.tiers(task.settings.replace(vendor=True)):
            return "it is a vendor library, and vendor is off"
        return f"it is for the {algorithm.backend} backend, not {key.backend}"
    if algorithm.layout not in ("any", key.layout):
        return f"it needs the {algorithm.layout} layout"
    dtypes = ", ".join(str(KernelKey(dtype=dtype).dtype) for dtype in algorithm.dtypes or ())
    given = "a call without arrays" if key.dtype is None else dtype_name(key.dtype)
    return f"it takes the dtype {dtypes}, not {given}"


def lacking(algorithm: Algorithm, settings: Settings) -> str | None:
    """Return the attribute that the settings ask for and the algorithm does not have."""
    if settings.reproducible and not algorithm.reproducible:
        return "it is not reproducible"
    if settings.batch_invariant and not algorithm.batch_invariant:
        return "it is not batch_invariant"
    if PRECISIONS.index(algorithm.precision) > PRECISIONS.index(settings.precision):
        return f"it needs precision={algorithm.precision!r}, not {settings.precision!r}"
    return None


def by_heuristic(task: Task, algorithms: Iterable[Algorithm]) -> dict[Candidate, float | None]:
    """Return the candidates in the heuristic's order, each with its estimate."""
    estimates = {
        candidate: algorithm.estimate(task, candidate.config)
        for algorithm in algorithms
        for candidate in algorithm.candidates
    }

    def rank(item: tuple[Candidate, float | None]) -> tuple[bool, float, float]:
        algorithm, estimate = item[0].algorithm, item[1]
        return algorithm.naive, -algorithm.priority, math.inf if estimate is None else estimate

    return dict(sorted(estimates.items(), key=rank))


def stamp(task: Task, candidate: Candidate) -> str:
    """Return the version under which a candidate's outcomes are stored."""
    return stamp_of(task.problem.owner, candidate.algorithm)


def stamp_of(definition: Definition, algorithm: Algorithm) -> str:
    return f"{algorithm.version}+{definition.basis}" if definition.basis else algorithm.version


def current_outcomes(
    task: Task, record: Record | None, algorithms: Sequence[Algorithm]
) -> dict[Candidate, Outcome]:
    """Return a record's outcomes, in its order, for the candidates that have not changed since."""
    if record is None:
        return {}
    named = {c.name: c for algorithm in algorithms for c in algorithm.candidates}
    return {
        candidate: outcome
        for outcome in record.outcomes
        if (candidate := named.get(outcome.name)) and outcome.version == stamp(task, candidate)
    }
