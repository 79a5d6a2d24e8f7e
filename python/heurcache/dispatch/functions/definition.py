"""The meaning of an operator whose reference is a user's function."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from ... import _core
from ...backends import for_device
from ...model.algorithm import Adopted, Config, Definition, Plan, Runner, Task, Trials, Untunable
from ...model.catalogue import BUILT_INS
from ...model.errors import ArgumentTypeError, PlanError, bad_argument, brief, warn
from ...model.interrupts import propagate, suppress
from ...model.lazy import lazy
from ...model.problem import OVERLAPS, Problem, visible
from ...model.settings import Settings
from ...model.specs import Opaque, Sized, TensorSpec
from ...tuning.verify import Tolerance
from . import deferred, format_1, packages, version
from .algorithm import with_defaults
from .calling import Call
from .cases import Cases
from .churn import ChurnDetector
from .copies import require_memory
from .families import FormerOutline, Outline
from .nesting import with_children
from .rechecks import rechecked
from .trials import SURELY_FREE, CopiedTrials

_DEFAULTS: dict[str, Any] = dict.fromkeys(
    (
        "name",
        "mutates",
        "outputs",
        "key",
        "rtol",
        "atol",
        "check",
        "inputs",
        "heuristic",
        "hints",
        "cases",
        "version",
    )
)


class FunctionDefinition(Definition):
    needs_arguments = True
    binds_instance = True
    # Whether an argument has brought methods of the author's, which no version covers.
    takes_own_code = False
    # Whether a trial has seen the reference change an input, be it in `mutates` or not.
    changes_inputs = False
    _rule_has_failed = False

    def __init__(self, function: Callable[..., Any], options: Mapping[str, Any]) -> None:
        options = with_defaults("operator", options, _DEFAULTS)
        name = options["name"]
        if name is None and hasattr(function, "__qualname__"):
            name = f"{function.__module__}.{function.__qualname__}"
        if not isinstance(name, str) or not name or name in BUILT_INS:
            raise bad_argument("operator", "name", name, "a string that names no built-in operator")
        try:
            signature = inspect.signature(function)
        except ValueError:
            raise bad_argument(name, "function", function, "one with a signature") from None
        key = options["key"] or {}
        if not isinstance(key, Mapping) or not all(f is None or callable(f) for f in key.values()):
            raise bad_argument(name, "key", key, "a dict from parameter names to None or functions")
        super().__init__(name, signature, dict(key))
        self._parameters("key", list(key))

        self.mutates = self._parameters("mutates", options["mutates"] or ())
        written = options["outputs"]
        if written is None:
            written = {"out"} & signature.parameters.keys() - set(self.mutates)
        self.written = self._parameters("outputs", written)
        if both := set(self.mutates) & set(self.written):
            raise bad_argument(name, "outputs", sorted(both), "names that are not in mutates")
        self.outputs = (*self.mutates, *self.written)

        rtol, atol, check = options["rtol"], options["atol"], options["check"]
        for option, bound in (("rtol", rtol), ("atol", atol)):
            if bound is not None and not (
                isinstance(bound, int | float | np.number) and bound >= 0
            ):
                raise bad_argument(name, option, bound, "a number from 0 up")
        if check is not None and not callable(check):
            raise bad_argument(name, "check", check, "a function of (result, expected)")
        self.tolerance = Tolerance(rtol, atol or 0.0, check)
        self.function = function
        self._deferred = deferred.explanation(function)
        self._churn = ChurnDetector(self)
        self.held_searches: dict[str, _core.HeldSearch] = {}
        self.hints = options["hints"]
        self._set_rule(options["heuristic"])
        self.generate = self._generator(options["inputs"])
        self.cases = Cases(self, options["cases"])
        code = function if options["version"] is None else str(options["version"])
        self._home = packages.registering_package()
        standard = rtol, atol, check, self.mutates, self.written
        self.tracked = version.Tracked(
            lambda: version.basis_of(code, self._home, *standard, self._default_dtype),
            stated=options["version"] is not None,
        )
        # No plan of the release knows a `version`, so none may outlast a change of it.
        self.format_1_basis = format_1.basis_of(code, *standard)

    @lazy
    def basis(self) -> str:
        return self.tracked.value

    @lazy
    def _default_dtype(self) -> int:
        """PyTorch's, as the key has it. Checks are made under this one only."""
        return _core.torch_state() & _core.TORCH_DEFAULT_DTYPE

    def forget(self) -> None:
        super().forget()
        self.cases.forget()
        self.tracked.doubt()

    def analyse(self, problem: Problem, settings: Settings) -> Task:
        first = next(problem.tensors(), None)
        devices = (spec.device for spec in problem.tensors() if spec.device != "cpu")
        state = _torch_state(problem)
        # No check has seen what such a state does to the result, so the reference serves.
        unusual = bool(state) and (
            bool(state & _core.TORCH_UNUSUAL)
            or state & _core.TORCH_DEFAULT_DTYPE != self._default_dtype
        )
        return Task(problem, settings, for_device(next(devices, "cpu")), first, unusual)

    def runner(self, plan: Plan) -> Runner:
        return rechecked(with_children(plan.kernel, plan), plan)

    def may_hide_gradients(self, task: Task) -> bool:
        state = _torch_state(task.problem)
        if not state or state & _core.TORCH_NO_GRAD:
            return False
        values = tuple(task.problem.values.values())
        return _has_state(values) or getattr(self.basis, "reads_parameters", False)

    def trials(self, task: Task, arguments: Sequence[Any] | None) -> Trials:
        with _examining():
            trials = self._copies(task, arguments, 0)
            trials.run_reference()
        return trials

    def live_trials(
        self, task: Task, arguments: Sequence[Any], run: Runner
    ) -> tuple[Trials | Untunable, Any]:
        trials: CopiedTrials | Untunable
        try:
            with _examining():
                trials = self._copies(task, arguments, SURELY_FREE)
        except Untunable as reason:
            trials = reason.detached()
        seconds, result = task.backend.time(lambda: run(*arguments), 1)
        if isinstance(trials, Untunable):
            return trials, result
        try:
            with _examining():
                values = dict(zip(self.signature.parameters, arguments, strict=True))
                trials.learn_from_call(values, result)
        except Untunable as reason:
            return reason.detached(), result
        finally:
            trials.reference_seconds = seconds
        return trials, result

    def _copies(self, task: Task, arguments: Sequence[Any] | None, free: int) -> CopiedTrials:
        if self._deferred:
            raise Untunable(self._deferred)
        if arguments is None or TensorSpec in map(type, arguments):
            raise Untunable("trials need real arguments, not specs", retry=True)
        values = dict(zip(self.signature.parameters, arguments, strict=True))
        require_memory(values, above=free)
        return CopiedTrials(task, values)

    def features(self, task: Task) -> tuple[str, Sequence[float]]:
        outline = self._outline(task.problem)
        return outline.family, outline.sizes

    def _outline(self, problem: Problem) -> Outline:
        """A call without overlaps says so too, since former families had calls of both kinds."""
        values = problem.values
        return Outline({**values, OVERLAPS: problem.overlaps} if self.outputs else values)

    def former_features(self, task: Task) -> tuple[str, Sequence[float]]:
        outline = FormerOutline(task.problem.values)
        return outline.family, outline.sizes

    def suggest(self, task: Task) -> str | None:
        if self.rule is None:
            return None
        try:
            name = self.rule(*map(visible, task.problem.values.values()))
        except Exception as error:
            propagate(error)
            fault = f"raised {brief(error)}"
        else:
            known = (n for a in self.kernels.keys for c in a.candidates for n in (a.name, c.name))
            if name is None or (isinstance(name, str) and name in known):
                return name
            fault = f"returned {brief(name)}, which names no candidate"
        if not self._rule_has_failed:
            self._rule_has_failed = True
            warn(f"{self.name}: heuristic= {fault}; such calls go on without it")
        return None

    def size_names(self, task: Task) -> Sequence[str]:
        return self._outline(task.problem).names

    def options(self, task: Task) -> Sequence[int]:
        return self._outline(task.problem).integers

    def adopt(self, function: Callable[..., Any], scratch: bool, stream: bool) -> Adopted:
        calls: dict[tuple[str, ...], Call] = {}
        # Plans share a runner where they can: one each would cost every hit a trip to memory.
        plain: dict[int, tuple[Config, Runner]] = {}

        def adopted(task: Task, config: Config, workspace: int) -> Runner:
            if (call := calls.get(tuple(config))) is None:
                try:
                    call = Call(function, self.signature, list(config), ("scratch", "stream"))
                except TypeError as error:
                    name = getattr(function, "__name__", function)
                    raise ArgumentTypeError(f"{self.name}: cannot call {name}: {error}") from None
                calls[tuple(config)] = call
            hosted = task.backend.host_function(function, workspace if scratch else None, stream)
            if hosted is not function:
                return call.runner(hosted, config)
            if id(config) not in plain:
                plain[id(config)] = config, call.runner(function, config)
            return plain[id(config)][1]

        return adopted

    def reference_failed(self, reason: str) -> None:
        raise Untunable(f"the reference does not repeat its own result ({reason})")

    def examples(self, arguments: Sequence[Any]) -> dict[str, Any]:
        named = zip(self.signature.parameters, arguments, strict=True)
        return {name: value for name, value in named if name in self.modes}

    def notice_arguments(self, arguments: Sequence[Any]) -> None:
        with suppress(Exception):  # A call must not fail on an object that it may never touch.
            if not self.takes_own_code and packages.brings_own_code(tuple(arguments), self._home):
                self.takes_own_code = True

    def notice_miss(self, problem: Problem) -> None:
        self._churn.notice(problem)

    def can_repeat(self, task: Task) -> bool:
        unseen = any(mode is None or callable(mode) for mode in self.modes.values())
        changes = self.mutates or self.changes_inputs or task.problem.overlaps
        return not (changes or unseen or _has_state(tuple(task.problem.values.values())))

    def stand_ins(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        """`children` receives a float as its type, and may hand that on to `problem`."""
        automatic = (name not in self.modes for name in self.signature.parameters)
        return tuple(
            Opaque(value) if plain and value is float and "dtype" not in name else value
            for name, plain, value in zip(
                self.signature.parameters, automatic, arguments, strict=True
            )
        )

    def roles(self) -> dict[str, list[str]]:
        """Nothing says which parameters are arrays, so those with a default count as attributes."""
        rest = [p for p in self.signature.parameters.values() if p.name not in self.written]
        inputs = [p.name for p in rest if p.default is p.empty or p.name in self.mutates]
        attributes = [p.name for p in rest if p.name not in inputs]
        return {"inputs": inputs, "outputs": list(self.outputs), "attributes": attributes}

    def _set_rule(self, heuristic: Any) -> None:
        if heuristic is None:
            return
        if not callable(heuristic):
            allowed = "a function that returns a candidate's name"
            raise bad_argument(self.name, "heuristic", heuristic, allowed)
        try:
            call = Call(heuristic, self.signature)
        except TypeError as error:
            raise ArgumentTypeError(f"{self.name}: heuristic: {error}") from None
        self.show_to_hook(call.passed)
        self.rule = call.runner(heuristic, {})

    def _generator(self, inputs: Any) -> Callable[[Mapping[str, Any]], Any]:
        """Return a call of `inputs` with what it names: a problem's values, `rng` and `sizes`."""
        if inputs is None:
            return lambda values: {}
        if not callable(inputs):
            raise bad_argument(self.name, "inputs", inputs, "a function that returns arguments")
        try:
            extras = [name for name in ("rng", "sizes") if name not in self.signature.parameters]
            call = Call(inputs, self.signature, extras)
        except TypeError as error:
            raise ArgumentTypeError(f"{self.name}: inputs: {error}") from None
        self.show_to_hook(call.passed)
        return partial(call.with_values, inputs)

    def _parameters(self, option: str, names: Any) -> tuple[str, ...]:
        known = list(self.signature.parameters)
        listed = (
            [names] if isinstance(names, str) or not hasattr(names, "__iter__") else list(names)
        )
        if not all(name in known for name in listed):
            raise bad_argument(self.name, option, names, f"names of its parameters: {known}")
        return tuple(name for name in known if name in listed)


@contextmanager
def _examining() -> Iterator[None]:
    try:
        yield
    except (Untunable, PlanError):
        raise
    except Exception as error:  # Whatever the arguments are, the call itself must go on.
        propagate(error)
        reason = f"the arguments cannot be examined: {type(error).__name__}: {error}"
        raise Untunable(reason) from error


def _torch_state(problem: Problem) -> int:
    """Return what the key has of PyTorch's state: 0 for a call without tensors."""
    return 0 if problem.key is None else problem.key.torch_state


def _has_state(value: Any) -> bool:
    """Return whether a key's value stands for an object that a call could change, arrays apart."""
    if type(value) is Opaque:
        stateless = int | str | float | complex | bytes | np.generic
        return value.type is not object and not issubclass(value.type, stateless)
    if type(value) is Sized:
        immutable = issubclass(value.type, str | bytes | tuple)
        return not immutable or _has_state(value.item)
    if isinstance(value, tuple | dict):
        return any(map(_has_state, value.values() if isinstance(value, dict) else value))
    return isinstance(value, list)
