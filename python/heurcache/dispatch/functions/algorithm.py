"""An algorithm made from a user's function, for a user's operator or a built-in one."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from inspect import Parameter
from operator import index
from typing import Any

import numpy as np

from ..._core import Coverage, KernelKey
from ...model.algorithm import Algorithm, Candidate, Config, Definition, Plan, Shortcut
from ...model.errors import ArgumentTypeError, PlanError, bad_argument
from ...model.interrupts import propagate
from ...model.lazy import lazy
from ...model.problem import Problem, visible
from ...planner.constraints import Refusal
from ...tuning.sizemap import cover
from . import format_1, packages, version
from .calling import Call, parameters_of
from .holdings import Ledger
from .rechecks import rechecked

_DEFAULTS: dict[str, Any] = {
    **dict.fromkeys(("name", "when", "workspace", "children", "space", "version")),
    **dict.fromkeys(("priority", "backend", "layout", "dtypes")),
    **{"reproducible": True, "batch_invariant": False, "naive": False},
}
_MAX_SPACE = 100_000


def with_defaults(
    caller: str, options: Mapping[str, Any], defaults: Mapping[str, Any]
) -> dict[str, Any]:
    for unknown in options.keys() - defaults.keys():
        raise ArgumentTypeError(f"{caller}: no option {unknown!r}; there are {', '.join(defaults)}")
    return {**defaults, **options}


class FunctionAlgorithm(Algorithm):
    builtin = False

    def __init__(
        self, definition: Definition, function: Callable[..., Any], options: Mapping[str, Any]
    ) -> None:
        self._definition = definition
        self._caller = f"{definition.name}.algorithm"
        options = with_defaults(self._caller, options, _DEFAULTS)
        self._require(
            callable(function), "function", function, "a function (options go by keyword)"
        )
        self.function = function
        self.name = name = options["name"] or getattr(function, "__name__", None)  # type: ignore[assignment]
        plain = isinstance(name, str) and name == name.strip() and not set(name) & set("/[](),")
        self._require(plain, "name", name, "a string with none of / [ ] ( ) and commas")
        definition.load("cpu")
        taken = any(other.builtin for other in definition.kernels.named(self.name))
        self._require(not taken, "name", name, "one that is not built in")
        given, basis = options["version"], definition.format_1_basis
        home = packages.registering_package()
        self.tracked = version.Tracked(
            lambda: version.version_of(function, home, self.space) if given is None else str(given),
            stated=given is not None,
        )
        self.forget()
        former = format_1.version_of(function) if given is None else str(given)
        self.format_1_stamp = f"{former}+{basis}" if basis else former
        self.priority = options["priority"] or 0
        number = isinstance(self.priority, int | float) and not math.isnan(self.priority)
        self._require(number, "priority", self.priority, "a number")
        self.reproducible = bool(options["reproducible"])
        self.batch_invariant = bool(options["batch_invariant"])
        self.naive = bool(options["naive"])
        self._file(options["backend"], options["layout"] or "any", options["dtypes"])
        self._set_space(options["space"] or {})

        workspace = options["workspace"] or 0
        self._hooks: dict[str, tuple[Call, Callable[..., Any]]] = {}
        self._when = self._callback("when", options["when"])
        self._workspace = self._callback("workspace", workspace) if callable(workspace) else None
        self._fixed_workspace = 0 if callable(workspace) else self._bytes(workspace)
        self._children = self._callback("children", options["children"])

        own = parameters_of(function)
        wanted = [
            name in own
            and own[name].kind == Parameter.KEYWORD_ONLY
            and name not in (*definition.signature.parameters, *self.space)
            for name in ("scratch", "stream")
        ]
        for name in self.space:
            takes = name in own or any(p.kind == p.VAR_KEYWORD for p in own.values())
            self._require(takes, "space", name, f"names of parameters of {self.name}")
        self._adopted = definition.adopt(function, *wanted)
        self._takes_scratch = wanted[0]

    @classmethod
    def reference(cls, definition: Definition, function: Callable[..., Any]) -> FunctionAlgorithm:
        """The operator's own body. It serves unchecked, and wins the heuristic's ties."""
        algorithm = cls(definition, function, {"name": "reference", "batch_invariant": True})
        algorithm.builtin = True
        algorithm.tracked = version.Tracked(lambda: "1")  # The basis stands for its code.
        return algorithm

    @lazy
    def version(self) -> str:
        return self.tracked.value

    def forget(self) -> None:
        self.tracked.doubt()
        # The results of `rechecks`.
        self.passed_here: set[object] = set()
        self.failed_here: dict[str, str] = {}
        self.held_here: dict[tuple[str, str], Ledger] = {}
        self._covered_here: dict[tuple[str, str], Coverage] = {}

    def coverage_here(self, task: Any, config: Config) -> Coverage | None:
        if self.builtin or self._is_all_hashed():
            return None
        name = self._candidate(config).name, self._definition.features(task)[0]
        return self._covered_here.setdefault(name, Coverage())

    def note_pass(self, task: Any, config: Config) -> None:
        if coverage := self.coverage_here(task, config):
            family, sizes = self._definition.features(task)
            cover(coverage, sizes, task.problem.text)
            self.passed_here.add((self._candidate(config).name, family))

    def _is_all_hashed(self) -> bool:
        """Return whether its version and its operator's stand for all the code that a call runs."""
        versions = self.tracked, getattr(self._definition, "tracked", self.tracked)
        if getattr(self._definition, "takes_own_code", False):
            return all(each.stated for each in versions)
        return all(each.holds for each in versions)

    def disqualified(self, config: Config) -> str | None:
        cases = getattr(self._definition, "cases", None)
        if self.builtin or not (cases or self.failed_here):
            return None
        candidate = self._candidate(config)
        return self.failed_here.get(candidate.name) or (cases.fault(candidate) if cases else None)

    def _candidate(self, config: Config) -> Candidate:
        known = self._by_config.get(id(config))
        return known or next(c for c in self.candidates if c.config == config)

    @lazy
    def _by_config(self) -> dict[int, Candidate]:
        return {id(candidate.config): candidate for candidate in self.candidates}

    def estimate(self, task: Any, config: Config) -> float | None:
        return 0.0 if self.builtin else None

    def refusal(self, task: Any, config: Config) -> str | None:
        if self._when is None or self._when(task, config):
            return None
        return "its when= condition does not hold"

    def workspace(self, task: Any, config: Config) -> int:
        if self._workspace is None:
            return self._fixed_workspace
        return self._bytes(self._workspace(task, config))

    def children(self, task: Any, config: Config) -> Sequence[Problem]:
        found = self._children(task, config) if self._children else None
        problems = list(found) if isinstance(found, Iterable) else [found] if found else []
        valid = all(isinstance(problem, Problem) for problem in problems)
        self._require(valid, "the result of children", found, "a list of other_op.problem(...)")
        return problems

    def bind(self, task: Any, config: Config, children: Sequence[Plan]) -> Any:
        return self._adopted(task, config, self.workspace(task, config))

    def shortcut(self, task: Any, config: Config) -> Shortcut:
        hooks = {name: call.runner(hook, config) for name, (call, hook) in self._hooks.items()}
        limited, fixed = task.settings.workspace_limit is not None, self._fixed_workspace
        workspace = hooks.get("workspace", lambda *values: fixed) if limited else None
        planned = (self._takes_scratch and self._workspace) or (limited and self._children)
        runner = None if planned else self._adopted(task, config, fixed)
        if runner is None:
            return Shortcut(None, hooks.get("when"), workspace)
        plan = Plan(task, self._candidate(config), (), 0, "predicted")
        vouched = rechecked(runner, plan, vouched=True) if self._definition.rule else None
        return Shortcut(
            rechecked(runner, plan, vouched=False), hooks.get("when"), workspace, vouched
        )

    def _file(self, backend: str | None, layout: str, dtypes: Any) -> None:
        if dtypes is not None and (isinstance(dtypes, str | type | np.dtype)):
            dtypes = [dtypes]
        KernelKey(backend, layout)
        self.backend, self.layout = backend, layout
        self.dtypes = None if dtypes is None else [KernelKey(dtype=d).dtype for d in dtypes]

    def _set_space(self, space: Mapping[str, Iterable[Any]]) -> None:
        allowed = "a dict from parameter names to non-empty lists of values"
        self._require(isinstance(space, Mapping), "space", space, allowed)
        for name, values in space.items():
            listed = isinstance(values, Iterable) and not isinstance(values, str)
            self._require(listed and isinstance(name, str), "space", space, allowed)
            free = name not in self._definition.signature.parameters
            self._require(free, "space", name, "names that are not the operator's parameters")
        self.space = {name: list(values) for name, values in space.items()}
        size = math.prod(map(len, self.space.values()))
        self._require(
            0 < size <= _MAX_SPACE, "space", space, f"{allowed}, {_MAX_SPACE} points at most"
        )
        distinct = len({candidate.name for candidate in self.candidates}) == size
        self._require(distinct, "space", space, "values that all print differently")

    def _callback(self, option: str, function: Any) -> Callable[[Any, Config], Any] | None:
        """Wrap `when`, `workspace` or `children`. One that raises refuses the problem."""
        if function is None:
            return None
        self._require(callable(function), option, function, "a function")
        try:
            call = Call(function, self._definition.signature, list(self.space))
        except TypeError as error:
            raise ArgumentTypeError(f"{self._caller}: {option} of {self.name}: {error}") from None
        self._definition.show_to_hook(call.passed)
        self._hooks[option] = call, function

        def callback(task: Any, config: Config) -> Any:
            values = visible(dict(self._definition.visible(task)))
            try:
                return call.with_values(function, {**values, **config})
            except PlanError:
                raise
            except Exception as error:
                propagate(error)
                raise Refusal(f"its {option}= raised {type(error).__name__}: {error}") from error

        return callback

    def _bytes(self, value: Any) -> int:
        whole = hasattr(value, "__index__") or (isinstance(value, float) and math.isfinite(value))
        self._require(whole and value >= 0, "workspace", value, "a number of bytes from 0 up")
        return math.ceil(value) if isinstance(value, float) else index(value)

    def _require(self, holds: bool, option: str, value: object, allowed: str) -> None:
        if not holds:
            raise bad_argument(self._caller, option, value, allowed)
