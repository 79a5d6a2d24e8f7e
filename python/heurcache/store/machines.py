"""Which of a plan file's identities are this machine's."""

from __future__ import annotations

import itertools
import json
from collections.abc import Collection, Iterator, Mapping

from ..backends import for_device
from ..model.errors import DeviceError
from ..model.settings import current
from .record import identity_text


def cpu_identity() -> str:
    return identity_text(for_device("cpu").identity(current()))


def gpu_identities() -> Iterator[str]:
    for ordinal in itertools.count():
        try:
            yield identity_text(for_device(f"cuda:{ordinal}").identity(current()))
        except (DeviceError, ImportError):
            return


def is_cpu(identity: str) -> bool:
    return bool(json.loads(identity).get("backend") == "cpu")


def is_here(identity: str) -> bool:
    """Return whether this is one of this machine's devices, under any `threads` and `isa`."""
    if not is_cpu(identity):
        return identity in gpu_identities()
    return _differences(identity, cpu_identity()).keys() <= {"threads", "isa"}


def mismatch(identity: str, planned: Collection[str]) -> str | None:
    """Return why a plan file is not for the machine with a device of this identity, else None.

    A plan file may leave out a machine's CPU, or its GPU, as long as it has the other.
    """
    if identity in planned:
        return None
    if any(is_cpu(other) != is_cpu(identity) and is_here(other) for other in planned):
        return None
    if not is_cpu(identity) and any(map(is_here, planned)):
        return None
    if not planned:
        return "it is empty"
    nearest = min((_differences(other, identity) for other in sorted(planned)), key=len)
    if "backend" in nearest:
        return f"it is for {'; '.join(map(describe, sorted(planned)))}"
    notes = (f"{key} {theirs!r} (here {ours!r})" for key, (theirs, ours) in nearest.items())
    return f"its nearest machine has {', '.join(notes)}"


def describe(identity: str) -> str:
    facts = json.loads(identity)
    facts.pop("backend", None)
    device = [facts.pop(key) for key in ("cpu", "gpu") if key in facts]
    return ", ".join([*device, *(f"{key} {value}" for key, value in facts.items())])


def _differences(first: str, second: str) -> Mapping[str, tuple[str | None, str | None]]:
    a, b = json.loads(first), json.loads(second)
    return {key: (a.get(key), b.get(key)) for key in a | b if a.get(key) != b.get(key)}
