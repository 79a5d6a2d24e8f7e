"""The dispatch table: operator name, then kernel key, then algorithms."""

from __future__ import annotations

import json
import sys
from typing import TYPE_CHECKING, Any

from .._core import KernelKey
from ..model.algorithm import Algorithm, Definition
from ..model.catalogue import BUILT_INS, is_private
from ..model.errors import NoAlgorithmError, bad_argument
from ..model.settings import current

if TYPE_CHECKING:
    from .operator import Operator


# Defining an operator again replaces it here; whoever holds the old one can go on calling it.
operators: dict[str, Operator[..., Any]] = {}


def lookup(name: str) -> Operator[..., Any] | None:
    if name in BUILT_INS:
        BUILT_INS[name]()
    return operators.get(name)


class Registry:
    """A view of every operator's algorithms. `name in registry` and iteration give the names."""

    def find(self, name: str, key: KernelKey) -> list[Algorithm]:
        """Return the first tier that matches, or nothing.

        The vendor's backend comes before the plain one, if `vendor` allows it. Within each, the
        exact layout comes before "any". The dtype never falls back.
        """
        if not isinstance(key, KernelKey):
            raise bad_argument("registry", "key", key, "a KernelKey", wrong_type=True)
        if (operator := lookup(name)) is None:
            return []
        backends = _backends(key.backend)
        operator._definition.load(backends[-1])
        return list(next(iter(operator._definition.kernels.tiers(backends, key)), ()))

    def select(self, name: str, key: KernelKey) -> list[Algorithm]:
        """Return what `find` does, but raise NoAlgorithmError rather than return nothing."""
        if found := self.find(name, key):
            return found
        filed = [f"\n  {k}: {', '.join(a.name for a in v)}" for k, v in self.kernels(name).items()]
        raise NoAlgorithmError(f"{name} has no algorithm for {key}; registered:{''.join(filed)}")

    def has(self, name: str, key: KernelKey | None = None) -> bool:
        """Return whether the operator exists and, given a key, whether `find` finds anything."""
        return lookup(name) is not None if key is None else bool(self.find(name, key))

    def kernels(self, name: str) -> dict[KernelKey, list[Algorithm]]:
        """Return an operator's algorithms by the keys that they were registered with."""
        definition = self._definition(name)
        definition.load(None)
        filed: dict[KernelKey, list[Algorithm]] = {}
        for algorithm, keys in definition.kernels.keys.items():
            for key in keys:
                filed.setdefault(key, []).append(algorithm)
        return filed

    def signature(self, name: str) -> dict[str, list[str]]:
        """Return the names of an operator's "inputs", "outputs" and "attributes"."""
        return self._definition(name).roles()

    def to_json(self) -> str:
        """Return the whole table as a JSON object keyed by operator name."""
        return json.dumps({name: self._describe(name) for name in self}, indent=2)

    def __contains__(self, name: str) -> bool:
        return self.has(name)

    def __iter__(self) -> Any:
        return iter(sorted(name for name in {*operators, *BUILT_INS} if not is_private(name)))

    def _definition(self, name: str) -> Definition:
        if (operator := lookup(name)) is None:
            raise NoAlgorithmError(f"no operator {name!r}; registered: {', '.join(self)}")
        return operator._definition

    def _describe(self, name: str) -> dict[str, Any]:
        roles = self.signature(name)
        kernels = [
            _kernel(algorithm, key, roles)
            for key, algorithms in self.kernels(name).items()
            for algorithm in algorithms
        ]
        return {"signature": roles, "kernels": kernels}


def _kernel(algorithm: Algorithm, key: KernelKey, roles: dict[str, list[str]]) -> dict[str, Any]:
    where = {"backend": key.backend, "layout": key.layout}
    where["dtype"] = None if key.dtype is None else str(key.dtype)
    # The key binds the first array. The others share only its device.
    free = {"backend": key.backend, "layout": "any", "dtype": None}
    inputs = [{"name": n, **(free if i else where)} for i, n in enumerate(roles["inputs"])]
    return {
        "name": algorithm.name,
        "version": algorithm.version,
        **where,
        "inputs": inputs,
        "outputs": [{"name": name, **free} for name in roles["outputs"]],
        "attributes": [{"name": name} for name in roles["attributes"]],
        "candidates": [candidate.name for candidate in algorithm.candidates],
        "precision": algorithm.precision,
        "reproducible": algorithm.reproducible,
        "batch_invariant": algorithm.batch_invariant,
        "naive": algorithm.naive,
    }


def _backends(backend: str | None) -> tuple[str | None, ...]:
    if backend in (None, "cpu"):
        return (backend,)
    if backend == "cuda":  # As for a real call, but without touching a device.
        rocm = getattr(getattr(sys.modules.get("torch"), "version", None), "hip", None)
        backend = "rocm_vendor" if rocm else "cuda_vendor"
    return (backend, "cuda") if current().vendor else ("cuda",)


registry = Registry()
