"""Notices an argument whose every value makes a new problem, as a step counter does."""

from itertools import pairwise

from ...model.algorithm import Definition
from ...model.errors import warn
from ...model.problem import Problem
from ...model.settings import current
from ...model.specs import Sized, TensorSpec
from ...planner.state import state_of

# A sweep over a parameter may well have some dozens of values.
_THRESHOLD = 64
_MAX_TRACKED = 256


class ChurnDetector:
    def __init__(self, definition: Definition) -> None:
        self._definition = definition
        # (a parameter, the problem's arrays) -> the hashes of that parameter's values, in order.
        self._seen: dict[tuple[str, tuple[TensorSpec, ...]], dict[int, None]] = {}

    def notice(self, problem: Problem) -> None:
        state = state_of(self._definition)
        if state.churning:
            return
        tensors, changing = tuple(problem.tensors()), []
        for name, value in problem.values.items():
            if type(value) not in (TensorSpec, Sized) and value is not None:
                values = self._seen.setdefault((name, tensors), {})
                values[_hash(value)] = None
                if len(values) < _THRESHOLD:
                    continue
                if type(value) is int and current().mode == "auto" and not _counts(list(values)):
                    values.clear()  # It is a size, which the family learns.
                else:
                    changing.append(name)
        if changing:
            self._seen, state.churning = {}, True
            if tuple(changing) not in state.warned:
                state.warned.add(tuple(changing))
                warn(
                    f"{problem.operator}: {' and '.join(map(repr, changing))} is new on each call,"
                    " which makes a new problem; these are now measured only when that pays. If it"
                    f" does not affect speed, leave it out with key={dict.fromkeys(changing)}"
                )
        elif len(self._seen) > _MAX_TRACKED:  # Keep only what has recurred.
            recurring = {key: seen for key, seen in self._seen.copy().items() if len(seen) > 1}
            self._seen = recurring if len(recurring) < _MAX_TRACKED // 2 else {}


def _counts(values: list[int]) -> bool:
    """Return whether most steps go one way, as a counter's do even among threads."""
    rises = sum(before < after for before, after in pairwise(values))
    return not 0.2 < rises / len(values) < 0.8


def _hash(value: object) -> int:
    try:
        return hash(value)
    except TypeError:
        return hash(repr(value))
