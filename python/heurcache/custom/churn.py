"""Notices an argument whose every value makes a new problem, as a step counter does."""

from ..algorithm import Definition
from ..errors import warn
from ..planner.memory import memory_of
from ..problem import Problem, TensorSpec

# A sweep over a parameter may well have some dozens of values.
_THRESHOLD = 64
_MAX_TRACKED = 256


class ChurnDetector:
    def __init__(self, definition: Definition) -> None:
        self._definition = definition
        # (a parameter, the hash of all the others) -> the values seen for that parameter.
        self._seen: dict[tuple[str, int], set[int]] = {}

    def notice(self, problem: Problem) -> None:
        memory = memory_of(self._definition)
        if memory.churning:
            return
        hashes = {name: _hash(value) for name, value in problem.values.items()}
        total = sum(hash(item) for item in hashes.items())
        for name, value in problem.values.items():
            if type(value) is TensorSpec or value is None:
                continue
            values = self._seen.setdefault((name, total - hash((name, hashes[name]))), set())
            values.add(hashes[name])
            if len(values) >= _THRESHOLD and not any(Problem("", {"": value}).tensors()):
                self._seen, memory.churning = {}, True
                if name not in memory.warned:
                    memory.warned.add(name)
                    warn(
                        f"{problem.operator}: the argument {name!r} keeps changing, and each value"
                        " makes a new problem; these are now measured only when that pays. If it"
                        f" does not affect speed, leave it out with key={{{name!r}: None}}"
                    )
                return
            if len(values) > _THRESHOLD:
                values.clear()
        if len(self._seen) > _MAX_TRACKED:  # Keep only what has recurred.
            recurring = {key: seen for key, seen in self._seen.copy().items() if len(seen) > 1}
            self._seen = recurring if len(recurring) < _MAX_TRACKED // 2 else {}


def _hash(value: object) -> int:
    try:
        return hash(value)
    except TypeError:
        return hash(repr(value))
