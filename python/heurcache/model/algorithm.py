"""What the planner needs from an operator and its algorithms. It knows nothing else of them.

A `Definition` analyses a problem into a `Task`. Each `Algorithm` accepts the task or says why not.
The planner returns a `Plan`, which the definition turns into a runner: a callable that takes
every argument of the operator by position.
"""

from __future__ import annotations

import inspect
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

from .. import _core
from .backend import Backend
from .lazy import lazy
from .problem import Problem
from .settings import Settings
from .specs import TensorSpec

Config: TypeAlias = Mapping[str, Any]
Runner: TypeAlias = Callable[..., Any]

# The origins of a plan that rests on no measurement of its own problem.
GUESSES = ("predicted", "heuristic")


@dataclass(eq=False)
class Task:
    """A validated problem under given settings. An operator adds its own fields in a subclass.

    `first` is the array that gives the kernel key. An `empty` task has no arithmetic to do: the
    reference serves it and nothing is measured.
    """

    problem: Problem
    settings: Settings
    backend: Backend
    first: TensorSpec | None
    empty: bool


class Shortcut(NamedTuple):
    """`when` and `workspace` take, by position, a problem's values as users' hooks see them.
    Without a `runner`, each problem must be planned. `vouched` replaces it where the author's rule
    names the candidate."""

    runner: Runner | None = None
    when: Callable[..., Any] | None = None
    workspace: Callable[..., Any] | None = None
    vouched: Runner | None = None


class Algorithm(ABC):
    """One way to solve some tasks. Its methods see no data, and only `bind` may be slow."""

    name: str
    version: str = "1"

    # For a user's algorithm, its version and its operator's basis as format 1 of plan files
    # computes them. None for those that heurcache ships.
    format_1_stamp: str | None = None

    # Its place in the dispatch table. None and "any" match everything.
    backend: str | None = None
    layout: str = "any"
    dtypes: Sequence[Any] | None = None

    # The lowest `precision` setting that allows it.
    precision: str = "strict"
    reproducible: bool = True
    batch_invariant: bool = False
    naive: bool = False
    # What the caller would run without heurcache, so a rival must show that it is faster.
    baseline: bool = False

    # The heuristic takes the highest priority, then the lowest estimate.
    priority: float = 0
    space: Mapping[str, Sequence[Any]] = MappingProxyType({})

    # Shipped and covered by the conformance tests, so it may serve before a check on this machine.
    # Its first configuration goes by the bare name.
    builtin: bool = True

    # It only forwards to its one child, so the child's timings and origin stand for its own.
    transparent: bool = False

    def refusal(self, task: Any, config: Config) -> str | None:
        """Return why it cannot solve the task, or is not available here, else None."""
        return None

    def disqualified(self, config: Config) -> str | None:
        """Return why it may serve no task at all, as after failing one of the author's cases.

        The first call for a configuration may run those cases.
        """
        return None

    def forget(self) -> None:  # noqa: B027
        """Drop what was worked out from a user's code, which may have changed."""

    def coverage_here(self, task: Any, config: Config) -> _core.Coverage | None:
        """Return where it has passed in this process, if stored checks may be of other code."""
        return None

    def note_pass(self, task: Any, config: Config) -> None:  # noqa: B027
        """Called when it has passed a check of the task in this process."""

    def workspace(self, task: Any, config: Config) -> int:
        """Return the bytes of scratch memory for one call, without its children's."""
        return 0

    def children(self, task: Any, config: Config) -> Sequence[Problem]:
        """Return the problems that it hands to sub-operators."""
        return ()

    def estimate(self, task: Any, config: Config) -> float | None:
        """Return a model's seconds for one call, or None. It is asked before `refusal`."""
        return None

    @abstractmethod
    def bind(self, task: Any, config: Config, children: Sequence[Plan]) -> Any:
        """Return a kernel for the task, in the form that the operator's definition expects."""

    def shortcut(self, task: Any, config: Config) -> Shortcut:
        """Return how it serves any problem of the task's family without being planned."""
        return Shortcut()

    def __repr__(self) -> str:
        return f"<algorithm {self.name}>"

    @lazy
    def candidates(self) -> tuple[Candidate, ...]:
        """One candidate for each point of the space."""
        found: list[Candidate] = []
        for values in itertools.product(*self.space.values()):
            config = dict(zip(self.space, values, strict=True))
            label = ",".join(f"{key}={_label(value)}" for key, value in config.items())
            bare = not config or (self.builtin and not found)
            found.append(Candidate(self.name if bare else f"{self.name}[{label}]", self, config))
        return tuple(found)


def _label(value: Any) -> str:
    """Name a value of a space in the same way in every process."""
    return str(getattr(value, "__name__", value))


@dataclass(frozen=True, eq=False)
class Candidate:
    """An algorithm at one point of its space."""

    name: str
    algorithm: Algorithm
    config: Config


@dataclass(frozen=True, eq=False)
class Plan:
    """A candidate bound to a task, with the plans of its sub-operators.

    `workspace` includes the children's.
    """

    task: Any
    candidate: Candidate
    children: tuple[Plan, ...]
    workspace: int
    origin: str

    @lazy
    def kernel(self) -> Any:
        return self.candidate.algorithm.bind(self.task, self.candidate.config, self.children)

    @lazy
    def runner(self) -> Runner:
        definition: Definition = self.task.problem.owner
        return definition.runner(self)


class Untunable(Exception):
    """These arguments allow no trial. With `retry`, other values of the same problem might.

    If a pass on them would merely prove nothing, `trials` can still show a fault.
    """

    def __init__(self, reason: str, *, retry: bool = False, trials: Trials | None = None) -> None:
        super().__init__(reason)
        self.retry = retry
        self.trials = trials

    def detached(self) -> Untunable:
        """Return it without its traceback, whose frames would keep a call's arrays alive."""
        return Untunable(str(self), retry=self.retry, trials=self.trials)


class Trials(ABC):
    """Private arguments for one task, and the means to tell whether a result on them is right."""

    # Whether a run changes what the next one reads, so that each needs a `reset` before it.
    stateful: bool = False

    # Whether the values are "real" or "generated".
    inputs: str = "real"

    # False if the expected result alone proves nothing, as when it is all zeros.
    conclusive: bool = True

    # The time of a run of the reference, where making the trials took one.
    reference_seconds: float | None = None

    @abstractmethod
    def prepare(self, plan: Plan) -> Callable[[], Any]:
        """Compile or pack what the plan needs; return a call of it on the trial's arguments."""

    def prepare_as_called(self, plan: Plan) -> Callable[[], Any]:
        """Likewise, with all that a real call costs, though its result cannot then be checked."""
        return self.prepare(plan)

    @abstractmethod
    def reset(self) -> None:
        """Restore the arguments, and poison the outputs."""

    @abstractmethod
    def fault(self, result: Any) -> str | None:
        """Return what is wrong with a run that followed a `reset`, else None.

        It may use the result up, so a `digest` comes first.
        """

    @abstractmethod
    def digest(self, result: Any) -> object:
        """Return a value that is equal for two runs exactly when their bits are."""

    def check(self, plan: Plan) -> tuple[float, str | None]:
        """Run a plan once; return its seconds and its fault, if any. What it raises propagates."""
        return self._check(plan, self.prepare(plan))

    def _check(self, plan: Plan, run: Callable[[], Any]) -> tuple[float, str | None]:
        self.reset()
        seconds, result = plan.task.backend.time(run, 1)
        return seconds, self.fault(result)


class Definition(ABC):
    """The meaning of one operator.

    `modes` says how a parameter counts in the key, where not automatically: `None` leaves it out,
    a function counts its result, `_core.BY_VALUE` counts floats and other hashable objects by
    value, and `_core.OPERAND` passes all but plain NumPy arrays and None through `coerce` first.
    """

    reference: str = "reference"

    # Changes when the meaning of "right" does, which voids every stored check.
    basis: str = ""
    format_1_basis: str = ""

    # Whether `trials` needs the arguments of a real call.
    needs_arguments: bool = False

    # The author's own rule: it takes what a `Shortcut.when` does, and returns a candidate's name.
    rule: Callable[..., Any] | None = None

    # The path of a plan file that is shipped with the operator.
    hints: Any = None

    # Whether, as an attribute of a class, it takes the instance as its first argument.
    binds_instance: bool = False

    # The parameters that are written, for the dispatch table's description of each kernel.
    outputs: Sequence[str] = ()

    # Encoded defaults that a problem's name leaves out, so that adding a parameter renames nothing.
    implied: Mapping[str, Any] = MappingProxyType({})

    # What a layer may add to a problem beside the parameters. Each is True, or absent.
    flags: Sequence[str] = ()

    # The operator that holds this one's rankings, while its only algorithm forwards to that one.
    filed_under: str | None = None

    # Whether the `device` setting sends calls with host arrays to a GPU.
    obeys_device_setting: bool = False

    # For reports: which other calls its rankings include, and what the product of the sizes from
    # `features` counts, if anything.
    report_note: str | None = None
    work_unit: str | None = None

    # Returns the task of a call's arguments, under the current settings. Its operator sets it.
    pose: Callable[[tuple[Any, ...]], Task]

    def __init__(self, name: str, signature: inspect.Signature, modes: Mapping[str, Any]) -> None:
        self.name = name
        self.signature = signature
        self.modes = modes
        # How each parameter's texts and sequences count: a `_core.COUNT_` value. Keys read it live.
        self.counting = bytearray(len(signature.parameters))
        self.kernels = _core.KernelTable()

    def show_to_hook(self, parameters: Iterable[str]) -> None:
        """Keep the contents of these parameters' texts and sequences in the key."""
        for name in self.signature.parameters.keys() & parameters:
            self.counting[list(self.signature.parameters).index(name)] = _core.COUNT_BY_ITEMS

    def forget(self) -> None:
        """Drop what was worked out from a user's code, which may have changed."""
        for algorithm in list(self.kernels.keys):
            algorithm.forget()

    def coerce(self, parameter: str, value: Any) -> Any:
        """Return an operand as an array that the key and the runners can take, or raise."""
        return value

    def load(self, backend: str | None) -> None:  # noqa: B027
        """Register the algorithms of a back end (None: of all) that are imported on demand."""

    @abstractmethod
    def analyse(self, problem: Problem, settings: Settings) -> Task:
        """Validate a problem. Raise the error that its caller should see if it has no answer."""

    @abstractmethod
    def runner(self, plan: Plan) -> Runner:
        """Return a callable for the plan. It raises `Decline` if the algorithm does."""

    @abstractmethod
    def trials(self, task: Any, arguments: Sequence[Any] | None) -> Trials:
        """Set up trials, or raise `Untunable`. `arguments` are a real call's, by position."""

    @abstractmethod
    def live_trials(
        self, task: Any, arguments: Sequence[Any], run: Runner
    ) -> tuple[Trials | Untunable, Any]:
        """Make a real call of the reference, `run(*arguments)`, exactly once. Return trials that
        judge candidates by what it did, or why there are none, and its result."""

    @abstractmethod
    def features(self, task: Any) -> tuple[str, Sequence[float]]:
        """Place the task for prediction: a family, and its sizes (as many for each of a family)."""

    @abstractmethod
    def adopt(self, function: Callable[..., Any], scratch: bool, stream: bool) -> Adopted:
        """Return how to make a kernel of a user's function.

        `scratch` and `stream` say whether the function has those keyword-only parameters.
        """

    def without_batch(self, task: Any) -> Task | None:
        """Return the task that stands for every batch size under `batch_invariant`.

        None means that the batch is unknown, so that only the fixed priorities may decide.
        """
        return None

    def reference_failed(self, reason: str) -> None:  # noqa: B027
        """Raise `Untunable` if trials mean nothing once the reference has failed one."""

    def examples(self, arguments: Sequence[Any]) -> dict[str, Any]:
        """Return those of a call's arguments that the key hides and offline trials need."""
        return {}

    def notice_arguments(self, arguments: Sequence[Any]) -> None:  # noqa: B027
        """Called with a call's arguments before it is planned."""

    def notice_miss(self, problem: Problem) -> None:  # noqa: B027
        """Called with each problem that misses the cache, while most calls do."""

    def suggest(self, task: Any) -> str | None:
        """Return the name of the candidate that `rule` picks for the task, if any."""
        return None

    def route(self, dispatcher: Any, task: Any) -> _core.Route | None:
        """Return a route for new sizes of the task's family, for an operator whose trials need no
        real arguments. Calls that it does not serve go to the planner."""
        return None

    def former_features(self, task: Any) -> tuple[str, Sequence[float]]:
        """Return what `features` did in release 0.1, whose plans and stores have those families."""
        return self.features(task)

    def size_names(self, task: Any) -> Sequence[str]:
        """Return what each of the sizes from `features` is, for people to read."""
        return [f"size {place}" for place, _ in enumerate(self.features(task)[1], 1)]

    def options(self, task: Any) -> Sequence[int]:
        """Return the places of those sizes that, when small, may be an axis or an option."""
        return ()

    def may_hide_gradients(self, task: Any) -> bool:
        """Return whether a gradient is being recorded, and may come from outside the arrays."""
        return False

    def can_repeat(self, task: Any) -> bool:
        """Return whether a call that failed halfway has left its inputs as they were."""
        return True

    def stand_ins(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        """Return the arguments of `op.problem(...)` as the key should count them."""
        return arguments

    def normalise_spelling(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Return a workload's arguments with any lenient spellings made exact."""
        return dict(arguments)

    def count_operations(self, problem: Problem) -> float:
        """Return the work of a call in `work_unit`, or 0 if unknown. It needs no GPU."""
        return 0

    def roles(self) -> dict[str, list[str]]:
        """Return the parameters' names as "inputs", "outputs" and "attributes"."""
        rest = [name for name in self.signature.parameters if name not in self.outputs]
        inputs = [name for name in rest if self.modes.get(name) is _core.OPERAND]
        attributes = [name for name in rest if name not in inputs]
        return {"inputs": inputs, "outputs": list(self.outputs), "attributes": attributes}

    def visible(self, task: Any) -> Mapping[str, Any]:
        """Return the values that a user's `when`, `workspace` and `children` receive, by name."""
        return task.problem.values  # type: ignore[no-any-return]


# Takes a task, a configuration and the bytes of workspace; returns what `Algorithm.bind` does.
Adopted: TypeAlias = Callable[[Any, Config, int], Any]
