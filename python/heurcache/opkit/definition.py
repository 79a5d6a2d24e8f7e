"""What the definitions of all built-in operators share."""

from __future__ import annotations

import contextlib
import inspect
import json
import math
import os
import pkgutil
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from typing import Any, ClassVar, Generic, ParamSpec

import numpy as np

from .. import _core
from ..arrays.coercion import as_array, noun_for
from ..dispatch.functions.rechecks import rechecked
from ..dispatch.operator import Operator
from ..model.algorithm import Adopted, Algorithm, Definition, Plan, Runner, Trials, Untunable
from ..model.catalogue import is_private
from ..model.codec import encode
from ..model.errors import DeviceError, bad_argument
from ..model.forks import between_forks
from ..model.interrupts import deferred
from ..model.problem import Problem
from ..model.settings import Settings, current
from ..model.specs import TensorSpec, dtype_name
from . import devices, runner
from .adoption import adopt
from .algorithm import Reference, T
from .real_trials import RealTrials
from .routes import native_route
from .task import Role
from .trials import GeneratedTrials

P = ParamSpec("P")


class BuiltinDefinition(Definition, Generic[T]):
    """An operator whose signature is that of `function`."""

    outputs = ("out",)
    obeys_device_setting = True

    # The parameters that are arrays.
    operands: tuple[str, ...]
    # Those of them that a layer owns, in a `packed` task.
    layer_operands: tuple[str, ...] = ()
    # The parameters that release 0.1 wrote in a problem's name even at their defaults. Never add
    # to these: any other is left out at its default, so that stored rankings keep their names.
    always_named: ClassVar[tuple[str, ...]] = ()

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        reference: Reference[T],
        package: str | None,
    ) -> None:
        """`package` has the operator's algorithms: a folder for each back end that has any."""
        signature = inspect.signature(function)
        modes = {
            parameter: _core.OPERAND if parameter in self.operands else _core.BY_VALUE
            for parameter in signature.parameters
        }
        super().__init__(name, signature, modes)
        self.implied = {
            parameter.name: encode(parameter.default)
            for parameter in signature.parameters.values()
            if parameter.default is not parameter.empty and parameter.name not in self.always_named
        }
        self.flags = ("packed",) if self.layer_operands and not self.filed_under else ()
        self.positions = {parameter: place for place, parameter in enumerate(signature.parameters)}
        self.host_reference = reference
        self._package = package
        self._loaded: set[str] = set()
        self._reset_lock()
        os.register_at_fork(after_in_child=self._reset_lock)

    def publish(self, function: Callable[P, Any]) -> Operator[P, Any]:
        """Make the operator. `function` gives it its documentation and its type."""
        function.__name__ = function.__qualname__ = self.name.rpartition(".")[2]
        if not is_private(self.name):
            function.__module__ = "heurcache"
        operator = self.operator = Operator(self, function)
        if self._package:
            self.operator._register(self.host_reference)
        return operator

    @abstractmethod
    def describe(self, operator: str, problem: Problem, settings: Settings) -> T:
        """Validate a problem, naming `operator` in errors."""

    def parameters(self, task: T) -> Mapping[str, Any]:
        """Return the normal form of those parameters that have one, arrays apart."""
        return {}

    def shape_attributes(self, task: T) -> Mapping[str, Any] | None:
        """Return what the native operator's `shape` function reads of the parameters, or None if
        it has no such function. With one, new shapes are planned without Python."""
        return None

    def route(self, dispatcher: Any, task: T) -> _core.Route | None:
        # Other dispatchers, such as a network's layers, need a cache entry for each problem.
        allowed = dispatcher is self.operator or getattr(dispatcher, "_allows_route", False)
        attributes = self.shape_attributes(task) if allowed else None
        return None if attributes is None else native_route(dispatcher, task, attributes)

    def analyse(self, problem: Problem, settings: Settings) -> T:
        task = self.describe(self.name, problem, settings)
        return task if task.backend.name == "cpu" else devices.adapt(task)

    def coerce(self, parameter: str, value: Any) -> Any:
        return coerce(self.name, parameter, value)

    def load(self, backend: str | None) -> None:
        if backend is None:
            self.load("cpu")
            with contextlib.suppress(ImportError, DeviceError):
                self.load("cuda")
        elif self._package and backend not in self._loaded:
            # Imports come first, since they take locks of their own.
            with deferred(), between_forks():
                found = list(_defined_in(f"{self._package}.{backend}"))
            with self._loading:
                for algorithm in () if backend in self._loaded else found:
                    # A user may have taken the name of a device's algorithm before it was loaded.
                    if all(other.builtin for other in self.kernels.named(algorithm.name)):
                        self.operator._register(algorithm)
                self._loaded.add(backend)

    def _reset_lock(self) -> None:
        self._loading = threading.RLock()

    def runner(self, plan: Plan) -> Runner:
        return rechecked(runner.build(self.name, plan, self.positions), plan)

    def trials(self, task: T, arguments: Sequence[Any] | None) -> Trials:
        return GeneratedTrials(self, task)

    def live_trials(
        self, task: T, arguments: Sequence[Any], run: Runner
    ) -> tuple[Trials | Untunable, Any]:
        """A layer's calls do not show its weights, so its trials are on generated inputs."""
        trials: Trials | Untunable
        try:
            real = not task.packed and len(arguments) == len(self.positions)
            trials = RealTrials(self, task, arguments) if real else GeneratedTrials(self, task)
        except Untunable as reason:
            trials = reason.detached()
        seconds, result = task.backend.time(lambda: run(*arguments), 1)
        if isinstance(trials, RealTrials):
            trials.reference_seconds = seconds
            try:
                trials.learn(result)
            except Untunable as reason:
                trials = reason.detached()
            except MemoryError:
                trials = Untunable("there is no memory for a copy of the result")
        return trials, result

    def adopt(self, function: Callable[..., Any], scratch: bool, stream: bool) -> Adopted:
        return adopt(self, function, scratch, stream)

    def visible(self, task: T) -> Mapping[str, Any]:
        out_dtype = task.problem.values.get("out_dtype")
        if out_dtype is not None and not task.types.requantised:
            out_dtype = task.out.dtype
        values = {**task.problem.values, **{name: getattr(task, name) for name in self.operands}}
        values.update(self.parameters(task), out_dtype=out_dtype)
        return {name: values[name] for name in self.positions}

    def normalise_spelling(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """No built-in operator takes a name or a string in which case or spaces mean anything."""
        return {name.lower(): self._word(name.lower(), value) for name, value in arguments.items()}

    def _word(self, name: str, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        word = value.strip()
        if name.endswith("dtype"):  # Letter codes such as "F" and "f" are different types.
            return word.lower() if len(word) > 3 else word
        with contextlib.suppress(ValueError):
            if isinstance(plain := json.loads(word.lower()), int):
                return plain
        default = getattr(self.signature.parameters.get(name), "default", None)
        return word.upper() if isinstance(default, str) and default.isupper() else word.lower()

    def count_operations(self, problem: Problem) -> float:
        on_host = {
            name: replace(spec, device="cpu")
            for name, spec in problem.values.items()
            if type(spec) is TensorSpec
        }
        task = self.analyse(problem.with_values(**on_host), current().replace(device=None))
        return math.prod(self.features(task)[1]) if self.work_unit else 0

    def family(self, task: T, *traits: Any) -> str:
        """Name the problems that differ from this one only in size."""
        types = (
            spec.quant.storage + "q" * spec.quant.symmetric
            if spec.quant
            else dtype_name(spec.dtype)
            for name, role in task.roles.items()
            if role is not Role.ADDEND and (spec := getattr(task, name))
        )
        return " ".join(map(str, (*types, *traits)))


def coerce(operator: str, parameter: str, value: Any) -> Any:
    array = as_array(operator, parameter, value)
    if parameter != "out" or array is value:
        return array
    if isinstance(value, np.ndarray):  # The call returns this very object, subclass or not.
        return value
    if isinstance(array, np.ndarray):
        found = noun_for(value) if array.ndim else value
        raise bad_argument(operator, "out", found, "an array to write to", wrong_type=True)
    return array


def _defined_in(folder: str) -> Iterator[Algorithm]:
    """Yield an instance of each named algorithm in a folder's files, in a fixed order."""
    found = find_spec(folder)
    for entry in pkgutil.iter_modules(found.submodule_search_locations) if found else ():
        module = import_module(f"{folder}.{entry.name}")
        yield from getattr(module, "ALGORITHMS", ())
        for value in vars(module).values():
            own = isinstance(value, type) and value.__module__ == module.__name__
            if own and issubclass(value, Algorithm) and "name" in vars(value):
                yield value()
