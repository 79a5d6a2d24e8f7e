"""Operators: one meaning, several algorithms, and a cache of which to run."""

from __future__ import annotations

import functools
import inspect
import os
import types
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    NamedTuple,
    ParamSpec,
    Self,
    SupportsIndex,
    TypeVar,
    overload,
)

from .. import _core
from ..model.algorithm import Algorithm, Definition
from ..model.errors import ArgumentTypeError, bad_argument, printable, warn
from ..model.problem import Problem
from ..model.report import Rules
from ..model.settings import current
from ..planner.state import state_of
from . import pickling
from .dispatcher import Dispatcher, everyone
from .functions import cases, deferred
from .functions.algorithm import FunctionAlgorithm
from .functions.data import DataDetector
from .functions.definition import FunctionDefinition
from .registry import lookup, operators

__all__ = ["CacheInfo", "Dispatcher", "Operator", "cache_clear", "make_key", "operator"]

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


class CacheInfo(NamedTuple):
    hits: int
    misses: int
    tunings: int
    size: int


class Operator(Dispatcher, Generic[P, R]):
    """Calls like its function, and runs the fastest correct algorithm. Made by `operator`."""

    __name__: str
    __qualname__: str
    _recipe: pickling.Recipe | None = None  # A built-in operator has none.

    def __init__(self, definition: Definition, function: Callable[P, R]) -> None:
        super().__init__(definition, definition.signature, definition.modes)
        functools.update_wrapper(self, function, updated=())
        self.__signature__ = definition.signature
        self._tunings_before = 0
        self._data = DataDetector(definition)
        proxy = weakref.proxy(self)  # Cached plans hold the definition, and must not hold this.
        definition.pose = lambda arguments: proxy._task(arguments)[1]
        self._share_widely()
        operators[definition.name] = self

    if TYPE_CHECKING:

        def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R: ...

        def using(self, name: str) -> Callable[P, R]: ...

    else:

        def __getattr__(self, name: str) -> Any:
            pickling.complete(self, self._rebuild)
            return object.__getattribute__(self, name)

    @property
    def name(self) -> str:
        """The name under which it is registered and stored."""
        return self._definition.name

    @overload
    def algorithm(self, function: F, /) -> F: ...

    @overload
    def algorithm(
        self,
        function: None = None,
        /,
        *,
        name: str | None = None,
        when: Callable[..., object] | None = None,
        workspace: Callable[..., int] | int | None = None,
        children: Callable[..., Problem | Iterable[Problem]] | None = None,
        space: Mapping[str, Iterable[Any]] | None = None,
        version: str | int | None = None,
        priority: float = 0,
        backend: str | None = None,
        layout: str | None = None,
        dtypes: Any = None,
        reproducible: bool = True,
        batch_invariant: bool = False,
        naive: bool = False,
    ) -> Callable[[F], F]: ...

    def algorithm(self, function: Any = None, /, **options: Any) -> Any:
        """Add a function as an algorithm, and return it unchanged. Works bare or with options."""

        def add(function: F) -> F:
            algorithm = FunctionAlgorithm(self._definition, function, options)
            if reason := deferred.explanation(function):
                warn(f"{self.name}.algorithm: {reason}")
            self._register(algorithm)
            if self._recipe:  # A space may have come as iterators, which are now used up.
                self._recipe.algorithms.append((function, {**options, "space": algorithm.space}))
            return function

        return add if function is None else add(function)

    def problem(self, /, *args: Any, **kwargs: Any) -> Problem:
        """Return the problem of a call, for `children`. Arrays may be given as `TensorSpec`."""
        return self._problem(self._key(self._definition.stand_ins(self._arguments(args, kwargs))))

    def rules(self) -> Rules:
        """Return what it has learnt on this machine, which prints as thresholds on sizes."""
        from ..planner.rules import rules_of

        # An operator that only forwards has nothing measured under its own name.
        definition = self._definition
        if definition.filed_under and len(definition.kernels.keys) == 1:
            definition = operators[definition.filed_under]._definition
        return rules_of(definition)

    def verify(self, /, *args: Any, **kwargs: Any) -> None:
        """Run every algorithm on these arguments, if any, and on the operator's cases.

        Raises `VerificationError` with all that differ from the reference. Nothing is stored.
        """
        given = self._arguments(args, kwargs) if args or kwargs else None
        known = getattr(self._definition, "cases", None)
        cases.verify(self._definition, given, known.all if known else [])

    def cache_info(self) -> CacheInfo:
        """Return the counts of calls with and without a plan, of searches, and of plans held."""
        # Its own searches, whoever asked for them, or those that it asked of its sub-operator.
        own = state_of(self._definition).tunings - self._tunings_before
        size = _core.plans._count(self._serial)
        return CacheInfo(self._hits, self._misses + self._routed, max(own, self._tunings), size)

    def cache_clear(self) -> None:
        """Forget this operator's plans, rankings and counts. The store is left as it is."""
        for dispatcher in _dispatchers():
            if dispatcher._definition is self._definition:
                dispatcher._clear()

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...

    @overload
    def __get__(
        self: Operator[Concatenate[T, Q], R], instance: T, owner: type | None = None
    ) -> Operator[Q, R]: ...

    @overload
    def __get__(self, instance: object, owner: type | None = None) -> Self: ...

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        # Like functions, users' operators bind; like built-in functions, the built-in ones do not.
        if instance is None or not self._definition.binds_instance:
            return self
        return _Method(self, instance)

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        pickling.complete(self, self._rebuild)
        # Earlier protocols reach an attribute by pickling its owner, which would never end.
        return pickling.reduce(self) if self._recipe and int(protocol) >= 4 else self.__qualname__

    def __setstate__(self, carrier: Callable[[], None]) -> None:
        pickling.deliver(self, carrier)

    def __repr__(self) -> str:
        return f"<operator {printable(self.name)}>"

    def _build(self, recipe: pickling.Recipe) -> None:
        """Initialise a user's operator. It takes no call until it has all its algorithms."""
        function, options = recipe.operator
        definition = FunctionDefinition(function, options)
        definition.kernels.add(FunctionAlgorithm.reference(definition, function))
        for registration in recipe.algorithms:
            definition.kernels.add(FunctionAlgorithm(definition, *registration))
        self._recipe = recipe
        self.__init__(definition, function)  # type: ignore[misc]
        pickling.prepare(self, recipe)

    def _rebuild(self, recipe: pickling.Recipe) -> None:
        """Initialise a copy, which does not displace its original in the registry."""
        earlier = dict(operators)
        self._build(recipe)
        operators[self.name] = earlier.get(self.name, self)

    def _register(self, algorithm: Algorithm) -> None:
        self._definition.kernels.add(algorithm)
        state_of(self._definition).invalidate()

    def _notice(self, problem: Problem) -> None:
        self._data.notice(problem)
        if self._hits < self._misses + self._routed:
            self._definition.notice_miss(problem)

    def _clear(self) -> None:
        state = state_of(self._definition)
        state.clear()
        self._definition.forget()
        self._tunings_before = state.tunings
        super()._clear()


class _Method(functools.partial[Any]):
    """An operator bound to an instance, whose `tune`, `explain` and the like are bound too."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and name not in ("__name__", "__qualname__"):
            raise AttributeError(name)
        attribute = getattr(self.func, name)
        if name in ("algorithms", "explain", "problem", "tune"):
            return types.MethodType(attribute, self.args[0])
        if name == "verify":
            return lambda *a, **k: attribute(*self.args, *a, **k) if a or k else attribute()
        if name == "using":
            return lambda name: types.MethodType(attribute(name), self.args[0])
        return attribute

    @property
    def __doc__(self) -> str | None:  # type: ignore[override]
        return self.func.__doc__


@overload
def operator(function: Callable[P, R], /) -> Operator[P, R]: ...


@overload
def operator(
    function: None = None,
    /,
    *,
    name: str | None = None,
    mutates: str | Sequence[str] = (),
    outputs: str | Sequence[str] | None = None,
    key: Mapping[str, Callable[[Any], object] | None] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    check: Callable[[Any, Any], object] | None = None,
    inputs: Callable[..., tuple[Any, ...] | Mapping[str, Any]] | None = None,
    heuristic: Callable[..., str | None] | None = None,
    hints: str | os.PathLike[str] | None = None,
    cases: Iterable[tuple[Any, ...]] | Callable[[], Iterable[tuple[Any, ...]]] | None = None,
    version: str | int | None = None,
) -> Callable[[Callable[P, R]], Operator[P, R]]: ...


def operator(function: Any = None, /, **options: Any) -> Any:
    """Make a function an operator. Its body defines the right result, and is the algorithm
    "reference". Works bare or with options."""

    if isinstance(options.get("cases"), Iterator):  # A copy of the operator reads them again.
        options["cases"] = list(options["cases"])

    def make(function: Callable[P, R]) -> Operator[P, R]:
        if not callable(function):
            allowed = "a plain function (options go by keyword)"
            raise bad_argument("operator", "function", function, allowed, wrong_type=True)
        reason = deferred.explanation(function)
        if inspect.iscoroutinefunction(function):
            raise ArgumentTypeError(f"operator: {reason}")
        made: Operator[P, R] = Operator.__new__(Operator)
        made._build(pickling.Recipe((function, options), []))
        if reason:
            warn(f"operator: {reason}. The body of {made.name} serves every call")
        return made

    return make if function is None else make(function)


def cache_clear() -> None:
    """Forget every operator's plans, rankings and counts. The store is left as it is."""
    _core.plans.clear()
    _core.routes.clear()
    for dispatcher in _dispatchers():
        dispatcher._clear()


def make_key(name: str, /, *args: Any, **kwargs: Any) -> _core.Key:
    """Return the hashable key that this call would use under the current settings.

    If no operator has the name, the arguments count as they are given, by the same rules.
    """
    if not isinstance(name, str):
        raise bad_argument("make_key", "name", name, "an operator's name", wrong_type=True)
    if known := lookup(name):
        key = known._key(known._arguments(args, kwargs))
        return key.under(current(), known._problem(key))
    key = _core.key_of((name, *args), kwargs)
    *given, keywords = key.values()[1:]
    return key.under(
        current(), Problem(name, {**{str(i): v for i, v in enumerate(given)}, **keywords})
    )


def _dispatchers() -> list[Dispatcher]:
    return [dispatcher for reference in everyone.valuerefs() if (dispatcher := reference())]
