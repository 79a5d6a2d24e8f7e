"""Keeps the arguments of a family's first distinct calls, under the setting `record_samples`."""

from __future__ import annotations

import os
import tempfile
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _core
from ..model.algorithm import Definition, Task
from ..model.errors import warn
from ..model.interrupts import propagate
from ..model.specs import Opaque, Sized, TensorSpec
from ..store import samples
from ..store.samples import NotPlain
from ..store.workload import Entry
from ..tuning import leaves

_MAX_FOLDER = 1 << 30

# After this many calls of a family that gave no new sample, only ever rarer ones are looked at.
_EAGER_CALLS = 64

# By the start of their files' paths: the families that are done, and the others' fruitless calls.
_done: set[str] = set()
_fruitless: Counter[str] = Counter()
_warned: set[tuple[str, str]] = set()


class Sampler:
    def __init__(self, workload: str, task: Task, entry: Entry) -> None:
        self._task, self._entry = task, entry
        self._folder, self._wanted = samples.folder_of(workload), task.settings.record_samples
        prefix = samples.prefix_of(entry.operator, task.problem.owner.features(task)[0])
        self._stem = os.path.join(self._folder, prefix)
        self._key = f"{self._stem}{self._wanted}"

    def offer(self, arguments: Sequence[Any]) -> None:
        """Called before the call, which may change its arguments."""
        if self._key in _done:
            return
        count = _fruitless[self._key] = _fruitless[self._key] + 1
        if count > _EAGER_CALLS and count & (count - 1):
            return
        try:
            self._keep(arguments)
        except NotPlain as reason:
            self._complain(str(reason) or "its arguments are not all plain arrays and numbers")
        except Exception as error:  # The call must go on, whatever its arguments or the disk do.
            propagate(error)
            _done.add(self._key)
            self._complain(f"{type(error).__name__}: {error}")

    def _keep(self, arguments: Sequence[Any]) -> None:
        paths = [f"{self._stem}{slot}.npz" for slot in range(self._wanted)]
        free = [path for path in paths if not os.path.exists(path)]
        if not free:
            _done.add(self._key)
            return
        content = self._encode(arguments)
        alike = (p for p in set(paths) - set(free) if os.path.getsize(p) == len(content))
        if any(samples.content_of(path) == content for path in alike):
            return
        os.makedirs(self._folder, exist_ok=True)
        kept = samples.files_beside(self._folder.removesuffix(".samples"))
        if sum(map(os.path.getsize, kept)) + len(content) > _MAX_FOLDER:
            raise OSError(f"the folder would exceed the limit of {_MAX_FOLDER >> 30} GiB")
        # It is for its owner's eyes only, since it holds real data.
        with tempfile.NamedTemporaryFile(dir=self._folder, prefix=".") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
            for path in free:
                try:
                    os.link(file.name, path)  # Fails if another process has taken the place.
                except FileExistsError:
                    continue
                _fruitless[self._key] = 0
                return

    def _encode(self, arguments: Sequence[Any]) -> bytes:
        problem = self._task.problem
        definition: Definition = problem.owner
        parameters = definition.signature.parameters
        if len(arguments) != len(parameters) or any(map(problem.values.get, definition.flags)):
            raise NotPlain("a layer's calls do not show its weights")
        arrays: samples.Arrays = {}
        described = {}
        unread = set(definition.outputs) - set(getattr(definition, "mutates", ()))
        for (name, parameter), value in zip(parameters.items(), arguments, strict=True):
            hidden = definition.needs_arguments and name in definition.modes
            known = value is parameter.default or not (hidden or _has_data(problem.values[name]))
            if not (known or name in unread or value is None):
                described[name] = samples.flatten(_on_host(value), arrays)
        if sum(array.nbytes for array in arrays.values()) > samples.MAX_BYTES:
            raise NotPlain(f"its arguments exceed the limit of {samples.MAX_BYTES >> 20} MiB")
        return samples.encode(self._entry, described, arrays)

    def _complain(self, cause: str) -> None:
        if (subject := (self._folder, self._entry.operator)) not in _warned:
            _warned.add(subject)
            warn(f"a call of {self._entry.operator} gave no sample for {self._folder}: {cause}")


def _has_data(keyed: Any) -> bool:
    """Return whether a key's value leaves out something of its argument."""
    if type(keyed) in (TensorSpec, Opaque, Sized):
        return True
    items = keyed.values() if isinstance(keyed, dict) else keyed
    return isinstance(keyed, tuple | list | dict) and any(map(_has_data, items))


def _on_host(value: Any) -> Any:
    """Replace other libraries' arrays by NumPy's. The problem says what they were."""
    if type(value) in (tuple, list) and value and not isinstance(value[0], int | float):
        return type(value)(map(_on_host, value))
    if not _core.is_array(value) or leaves.is_sparse(value) or leaves.subclass_attributes(value):
        return value
    host = leaves.on_host(value)
    return host.astype(np.float32) if host.dtype.name == "bfloat16" else host
