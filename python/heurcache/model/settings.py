"""Settings: from the environment, then `configure`, then `with settings(...)` blocks.

A resolved set of settings is immutable and interned, so the core puts one word for it in a key.
"""

from __future__ import annotations

import math
import os
import re
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from operator import index
from typing import Any, NamedTuple

from .. import _core
from . import machine
from .errors import ArgumentTypeError, bad_argument

PRECISIONS = ("strict", "default", "fast")
MAX_THREADS = 1024


class Settings(_core.Snapshot):
    """Every setting that affects a choice. `threads` is always a number."""

    mode: str
    store: str | None
    plan: str | None
    record: str | None
    record_samples: int
    on_miss: str
    workspace_limit: int | None
    reproducible: bool
    batch_invariant: bool
    precision: str
    threads: int
    isa: str | None
    vendor: bool
    device: str | None
    budget: float
    max_searches: int | None
    # Not for users: (operator name, path) pairs by which an algorithm pins its sub-operators.
    pins: tuple[tuple[str, str], ...]

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.__dict__.update(values)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("settings are changed with configure() or settings()")

    def replace(self, **changes: Any) -> Settings:
        return _intern({**self.__dict__, **changes})

    @property
    def deterministic(self) -> bool:
        """Whether the choice must not depend on any timing taken on the way."""
        return self.reproducible or self.batch_invariant


def configure(**settings: Any) -> None:
    """Change settings for the whole process. `None` stands for a setting's default."""
    _configured.update(parse_settings("configure", settings))
    _core.forget_settings()
    current()


@contextmanager
def settings(**settings: Any) -> Iterator[None]:
    """Change settings for the current thread or task, until the block ends."""
    if "max_entries" in settings:
        raise ArgumentTypeError("settings: max_entries holds for the process; use configure()")
    with Scope.nested(parse_settings("settings", settings)).entered():
        yield


def current() -> Settings:
    """Return the settings in force for this thread or task."""
    return _core.current_settings()  # type: ignore[return-value]


def chosen_settings(settings: Settings, names: Iterable[str]) -> dict[str, Any]:
    """Return those of the named settings that are not as they would be by default."""
    defaults = {name: default for name, (default, _) in _SETTINGS.items()}
    scope = _core.scope.get(None)
    if not {**_process_values(), **(scope.changes if scope else {})}["threads"]:
        defaults["threads"] = machine.cpu_count()
    values = vars(settings)
    return {name: values[name] for name in names if values[name] != defaults[name]}


class Scope(_core.Scope):
    """Changes that lie over the process's settings, whatever those become."""

    def __init__(self, changes: Mapping[str, Any]) -> None:
        self.changes = changes

    @classmethod
    def nested(cls, changes: Mapping[str, Any]) -> Scope:
        outer = _core.scope.get(None)
        return cls({**outer.changes, **changes} if outer else changes)

    def resolve(self) -> Settings:
        return _resolve(self.changes)

    @contextmanager
    def entered(self) -> Iterator[None]:
        token = _core.scope.set(self)
        try:
            yield
        finally:
            _core.scope.reset(token)


def limit_threads(limit: int | None) -> None:
    """Cap the threads of every call, on behalf of threadpoolctl."""
    global _thread_limit
    _thread_limit = limit
    _core.forget_settings()


def process_threads() -> int:
    """Return the threads of a call outside any `settings` block, before threadpoolctl's cap."""
    return _process_values()["threads"] or _default_threads()


def thread_limit() -> int | None:
    return _thread_limit


class _Kind(NamedTuple):
    """How to read one kind of setting. `parse` raises ValueError or TypeError on a bad value."""

    parse: Callable[[Any], Any]
    allowed: str


def _one_of(*names: str) -> _Kind:
    def parse(value: Any) -> str:
        return names[names.index(str.strip(value).lower())]

    return _Kind(parse, "one of " + ", ".join(map(repr, names)))


def _count(least: int, most: int = 2**62) -> _Kind:
    def parse(value: Any) -> int:
        number = int(value) if isinstance(value, str) else index(value)
        if isinstance(value, bool) or not least <= number <= most:
            raise ValueError
        return number

    return _Kind(parse, f"an integer from {least}" + (f" to {most}" if most < 2**62 else " up"))


def _flag(value: Any) -> bool:
    words = ("0", "1", "false", "true", "no", "yes", "off", "on")
    return bool(words.index(str(value).strip().lower()) % 2)


def _with_unit(value: Any, units: Mapping[str, float]) -> float:
    match = re.fullmatch(r"\s*(.*?)\s*([a-z]*)\s*", str(value).lower())
    if not match or match[2] not in units:
        raise ValueError
    number = float(match[1]) * units[match[2]]
    if not 0 <= number < math.inf:
        raise ValueError
    return number


def parse_seconds(value: Any) -> float:
    """Return the seconds in a number, or in text such as `"250ms"` or `"5m"`."""
    if value == math.inf:
        return math.inf
    return _with_unit(value, {"": 1, "s": 1, "ms": 1e-3, "m": 60, "min": 60, "h": 3600})


def _bytes(value: Any) -> int:
    units: dict[str, float] = {"": 1, "b": 1}
    for power, prefix in enumerate("kmgt", 1):
        units |= {prefix: 1024**power, f"{prefix}ib": 1024**power, f"{prefix}b": 1000**power}
    return int(_with_unit(value, units))


def _path(value: Any) -> str:
    text = os.fsdecode(value).strip()
    if not text or "\0" in text:
        raise ValueError
    return os.path.abspath(os.path.expanduser(text))


def _store(value: Any) -> str:
    text = os.fsdecode(value).strip()
    if text.lower() == "none":
        return "none"
    if "://" not in text and not re.match(r"rediss?(:|//)", text, re.IGNORECASE):
        return _path(text)
    if not text.startswith(("redis://", "rediss://")):
        raise ValueError
    return text


def _device(value: Any) -> str:
    text = str.strip(value).lower()
    if not re.fullmatch(r"cpu|cuda(:\d+)?", text):
        raise ValueError
    return text


_FLAG = _Kind(_flag, "true or false")
_FILE = _Kind(_path, "a file path")
_SETTINGS: dict[str, tuple[Any, _Kind]] = {
    "mode": ("auto", _one_of("auto", "tune", "frozen", "heuristic", "off")),
    "store": (None, _Kind(_store, "a file path, a redis:// URL or 'none'")),
    "plan": (None, _FILE),
    "record": (None, _FILE),
    "record_samples": (0, _count(0, 1000)),
    "on_miss": ("predict", _one_of("predict", "error")),
    "workspace_limit": (None, _Kind(_bytes, "bytes, as a number from 0 up or such as '256MiB'")),
    "reproducible": (False, _FLAG),
    "batch_invariant": (False, _FLAG),
    "precision": ("default", _one_of(*PRECISIONS)),
    "threads": (None, _count(1, MAX_THREADS)),
    "isa": (None, _one_of("baseline", "avx2", "avx512", "neon")),
    "vendor": (True, _FLAG),
    "device": (None, _Kind(_device, "'cpu', 'cuda' or 'cuda:N'")),
    "budget": (3.0, _Kind(parse_seconds, "seconds, as a number from 0 up or such as '5m'")),
    "max_searches": (None, _count(0)),
    "max_entries": (16384, _count(1)),
}

_configured: dict[str, Any] = {}
_environment: dict[str, Any] | None = None
_thread_limit: int | None = None
_cpu_count: int | None = None
_interned: weakref.WeakValueDictionary[tuple[Any, ...], Settings] = weakref.WeakValueDictionary()


def _parse(caller: str, label: str, name: str, value: Any) -> Any:
    default, kind = _SETTINGS[name]
    if value is None:
        return default
    try:
        return kind.parse(value)
    except (ValueError, TypeError):
        if isinstance(value, str | bytes):  # A mistyped URL may hold a password.
            text = os.fsdecode(value)
            value = re.sub(r"(?s)(://|[:/]+(?=.*[@?])).*", r"\1...", text)
        raise bad_argument(caller, label, value, kind.allowed) from None


def parse_settings(caller: str, values: Mapping[str, Any]) -> dict[str, Any]:
    for name in values.keys() - _SETTINGS.keys():
        raise _UnknownSetting(f"{caller}: no setting {name!r}; there are {', '.join(_SETTINGS)}")
    return {name: _parse(caller, name, name, value) for name, value in values.items()}


class _UnknownSetting(ArgumentTypeError, ValueError):
    pass


def from_environment() -> dict[str, Any]:
    """Return every setting as the environment alone has it."""
    variables = {name: f"HEURCACHE_{name.upper()}" for name in _SETTINGS}
    return {
        name: _parse("heurcache", variable, name, os.environ.get(variable, "").strip() or None)
        for name, variable in variables.items()
    }


def _process_values() -> dict[str, Any]:
    global _environment
    if _environment is None:
        _environment = from_environment()
    return {**_environment, **_configured}


def _default_threads() -> int:
    global _cpu_count
    if _cpu_count is None:
        asked = os.environ.get("OMP_NUM_THREADS", "").strip()
        _cpu_count = min(machine.cpu_count(), (asked.isdecimal() and int(asked)) or MAX_THREADS)
    return _cpu_count


def _resolve(changes: Mapping[str, Any]) -> Settings:
    values = {**_process_values(), "pins": (), **changes}
    _core.plans._resize(values.pop("max_entries"))
    values["threads"] = min(values["threads"] or _default_threads(), _thread_limit or MAX_THREADS)
    return _intern(values)


def _intern(values: Mapping[str, Any]) -> Settings:
    identity = tuple(values.values())
    return _interned.get(identity) or _interned.setdefault(identity, Settings(values))


def _after_fork() -> None:
    """Count the CPUs again: workers often set their own affinity before their first call."""
    global _cpu_count
    _cpu_count = None
    _core.forget_settings()


_core.set_process_scope(Scope({}))
os.register_at_fork(after_in_child=_after_fork)
