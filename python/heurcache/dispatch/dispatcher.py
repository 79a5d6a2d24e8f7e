"""The methods that operators, layers and pinned callables share."""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from .. import _core
from ..model.algorithm import Definition, Plan, Runner, Task
from ..model.errors import bad_argument
from ..model.problem import Problem
from ..model.report import Report
from ..planner import explain, tuner
from ..planner.choose import Chooser
from ..planner.due import task_to_measure
from ..planner.state import tuning_of
from ..tuning import memory
from .learning import Learner
from .serving import Arguments

# Every live dispatcher, by its serial.
everyone: weakref.WeakValueDictionary[int, Dispatcher] = weakref.WeakValueDictionary()


class Dispatcher(Learner):
    """A callable with its own entries in the plan cache.

    One with a `parent` poses that operator's problems, and is cleared with it.
    """

    def __init__(
        self,
        definition: Definition,
        signature: inspect.Signature,
        modes: Mapping[str, Any],
        parent: Dispatcher | None = None,
    ) -> None:
        super().__init__(definition, signature, modes)
        self._title = parent._title if parent else self._title
        self._pinned: dict[str, Dispatcher] = {}
        everyone[self._serial] = self
        weakref.finalize(self, _discard, self._serial).atexit = False

    def algorithms(self, /, *args: Any, **kwargs: Any) -> list[str]:
        """Return the names of the algorithms that accept this problem under these settings."""
        task = self._task(self._arguments(args, kwargs))[1]
        return [candidate.name for candidate in Chooser().eligible(task)]

    def using(self, name: str) -> Callable[..., Any]:
        """Return a callable that runs this algorithm, or raises NoAlgorithmError with the reason.

        A path such as `"default/winograd_f4"` pins the sub-operator too.
        """
        if not isinstance(name, str) or not name.strip():
            allowed, wrong_type = "an algorithm's name", not isinstance(name, str)
            raise bad_argument(self._definition.name, "name", name, allowed, wrong_type=wrong_type)
        return self._pinned.get(name) or self._pinned.setdefault(name, _Pinned(self, name))

    def tune(self, /, *args: Any, **kwargs: Any) -> Report:
        """Measure every algorithm on this problem now. The arguments are left untouched."""
        arguments = self._arguments(args, kwargs)
        key, task = self._task(arguments)
        plan = self._tune(task, arguments)
        _core.plans.put(key, self._entry(task))
        return explain.report(plan, just_measured=True)

    def explain(self, /, *args: Any, **kwargs: Any) -> Report:
        """Report what would serve this call, and why, without measuring."""
        key, task = self._task(self._arguments(args, kwargs))
        entry = _core.plans.get(key)
        fresh = entry is not None and not entry.stale
        return explain.report(entry.plan if fresh else Chooser().choose(task, self._pin))

    def _tune(self, task: Task, arguments: Arguments | None) -> Plan:
        """Measure a task whatever the mode, and return the winner."""
        settings = task.settings
        if settings.mode not in ("auto", "tune") or settings.deterministic:
            # Where calls would not use the result, it stays out of the store and out of their way.
            store = settings.store if settings.mode in ("auto", "tune") else "none"
            settings = settings.replace(mode="tune", store=store, plan=None)
            task = self._definition.analyse(task.problem, settings)
        subject = task_to_measure(task)
        self._last_tuned = tuning_of(subject)  # No plan may hold it yet, and the report needs it.
        with memory.on_request():
            self._tunings += tuner.measure(subject, arguments, everything=True)
        return Chooser(ranked=True).choose(task)

    def _clear(self) -> None:
        self._reset_hits()
        self._misses = self._tunings = 0
        self._fallbacks.clear()
        _discard(self._serial)


def _discard(serial: int) -> None:
    _core.plans._discard(serial)
    _core.routes._discard(serial)


class _Pinned(Dispatcher):
    """What `using` returns."""

    def __init__(self, parent: Dispatcher, pin: str) -> None:
        super().__init__(parent._definition, parent._signature, parent._modes, parent)
        self._owner = parent
        self._pin = pin

    def _problem(self, key: _core.Key) -> Problem:
        return self._owner._problem(key)

    def _runner(self, plan: Plan) -> Runner:
        return self._owner._runner(plan)

    def _coerce(self, name: str, value: Any) -> Any:
        return self._owner._coerce(name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._owner.using, (self._pin,)

    def __repr__(self) -> str:
        return f"{self._owner!r}.using({self._pin!r})"
