"""Reading and writing the JSON text of workloads and plan files, with errors that say where."""

from __future__ import annotations

import codecs
import json
import math
import os
import re
import stat
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from .errors import FileFormatError, brief

MAX_DEPTH = 100
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"|[][{}]|(\d{640})')
_SPACE = re.compile(r"[\s,:]*")


class Malformed(ValueError):
    """Something wrong in a JSON value. `path` leads to it, by keys and positions."""

    def __init__(self, cause: str, *path: str | int) -> None:
        super().__init__(cause)
        self.path = list(path)

    def __str__(self) -> str:
        steps = "".join(f"[{s}]" if isinstance(s, int) else f".{s[:40]}" for s in self.path[:10])
        return f"{steps.lstrip('.')}: {self.args[0]}" if steps else str(self.args[0])


def wrong(value: Any, allowed: str, *path: str | int) -> Malformed:
    return Malformed(f"found {brief(value)}; expected {allowed}", *path)


class inside:
    """Puts a path before that of any `Malformed` that its block raises."""

    def __init__(self, *path: str | int) -> None:
        self._path = path

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, Malformed):
            error.path[:0] = self._path


def read_text(path: str, limit: int) -> str:
    """Return a file's text, less a last character that is cut short."""
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        # A pipe has no size, and asking any other file for `limit` bytes would allocate them.
        data = b"" if size > limit else file.read() if size else file.read(limit + 1)
    if max(size, len(data)) > limit:
        raise FileFormatError(f"{path}: the file is larger than the limit of {limit >> 20} MiB")
    encoding = json.detect_encoding(data)
    try:
        return codecs.getincrementaldecoder(encoding)().decode(data)
    except UnicodeError as error:
        before = data[: getattr(error, "start", 0)].decode(encoding, "replace")
        line = before.count("\n") + 1
        raise FileFormatError(f"{path}, line {line}: not text in UTF-8 or UTF-16") from None


def parse(text: str, read: tuple[str, Callable[[Any], Any]] | None = None) -> Any:
    """Return JSON data, or raise JSONDecodeError.

    `read` is a key and a function, whose result replaces each object with that key as soon as it is
    parsed. An object that the function finds malformed stays, to be refused where it is reached.
    """

    def read_members(pairs: list[tuple[str, Any]]) -> Any:
        members = _members(pairs)
        if read and read[0] in members:
            with suppress(Malformed):
                return read[1](members)
        return members

    try:
        return json.loads(text, object_pairs_hook=read_members)
    except json.JSONDecodeError:
        raise
    except (RecursionError, ValueError) as error:  # Neither says where.
        depth = 0
        for token in _TOKEN.finditer(text):
            depth += (token[0] in "[{") - (token[0] in "]}")
            if depth > 2 * MAX_DEPTH or token[1]:
                cause = "a number has too many digits" if token[1] else str(too_deep())
                raise json.JSONDecodeError(cause, text, token.start()) from None
        raise json.JSONDecodeError(str(error), text, 0) from None


def too_deep() -> Malformed:
    return Malformed(f"values are nested deeper than the limit of {MAX_DEPTH}")


def line_of(text: str, path: Sequence[str | int]) -> int:
    """Return the line of the value that a path leads to, or of the nearest one around it."""
    decode = json.JSONDecoder().raw_decode

    def skip(at: int) -> int:
        return _SPACE.match(text, at).end()  # type: ignore[union-attr]

    found = skip(0)
    with suppress(ValueError, IndexError, RecursionError):
        for step in path:
            if text[found] not in "[{":
                break
            at, place = skip(found + 1), 0
            while True:
                key: Any = place
                if text[found] == "{":
                    key, at = decode(text, at)
                    at = skip(at)
                if str(key).strip().lower() == str(step).lower():
                    break
                at, place = skip(decode(text, at)[1]), place + 1
            found = at
    return text.count("\n", 0, found) + 1


def fields(value: Any, required: Collection[str], optional: Collection[str] = ()) -> dict[str, Any]:
    """Return an object's members, having checked their names."""
    if type(value) is dict and _are_exact(tuple(value), tuple(required), tuple(optional)):
        return value
    members = {name.strip().lower(): item for name, item in mapping(value).items()}
    if len(members) < len(value):
        raise Malformed("two keys differ only in case or spaces")
    for name in members:
        if name not in required and name not in optional:
            known = ", ".join([*required, *optional])
            raise Malformed(f"no such key; there are {known}", name)
    for name in required:
        if name not in members:
            raise Malformed(f'"{name}" is missing')
    return members


@lru_cache(maxsize=256)
def _are_exact(*names: tuple[str, ...]) -> bool:
    given, required, optional = map(set, names)
    return required <= given <= required | optional


def check_format(data: Any, newest: int) -> None:
    """Refuse a later format before anything else in it is found wrong."""
    for name, value in mapping(data).items():
        if name.strip().lower() == "format" and integer(value, name, least=1) > newest:
            cause = f"it is {value}, and this version reads up to {newest}; upgrade heurcache"
            raise Malformed(cause, name)


def mapping(value: Any, *path: str | int) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise wrong(value, "an object {...}", *path)
    if isinstance(value, _Ambiguous):
        raise Malformed("this key appears twice", *path, value.repeated)
    return value


def array(value: Any, *path: str | int) -> list[Any]:
    if not isinstance(value, list):
        raise wrong(value, "an array [...]", *path)
    return value


def string(value: Any, *path: str | int) -> str:
    if not isinstance(value, str):
        raise wrong(value, "a string", *path)
    return value.strip()


def boolean(value: Any, *path: str | int) -> bool:
    spelt = str(value).strip().lower() if isinstance(value, bool | str) else None
    if spelt not in ("true", "false"):
        raise wrong(value, "true or false", *path)
    return spelt == "true"


def number(value: Any, *path: str | int, least: float = 0) -> float:
    if type(value) is float and least < value < math.inf:
        return value
    with suppress(ValueError, OverflowError):
        if type(value) in (int, float, str) and math.isfinite(n := float(value)) and n >= least:
            return n
    raise wrong(value, "a finite number" + (" from 0 up" if least == 0 else ""), *path)


def integer(value: Any, *path: str | int, least: int = 0) -> int:
    """Accept a whole number, however it is spelt: 100, 100.0, 1e2 or "100"."""
    if type(value) is int and least <= value < 2**63:
        return value
    whole = value
    with suppress(ValueError, OverflowError):
        if type(value) is str or (type(value) is float and value.is_integer()):
            whole = int(value)
    if type(whole) is not int or not least <= whole < 2**63:
        raise wrong(value, "a whole number" + (f" from {least} up" if least >= 0 else ""), *path)
    return whole


def write_atomically(path: str, data: bytes) -> None:
    """Replace a file, so that a reader or a crash finds all of the old one or all of the new."""
    if os.path.exists(path) and not os.path.isfile(path):  # Such as /dev/stdout.
        with open(path, "wb") as file:
            file.write(data)
        return
    target = os.path.realpath(path)
    temporary = f"{target}.{os.urandom(4).hex()}.tmp"
    try:
        with open(temporary, "xb") as file:
            with suppress(FileNotFoundError):
                os.fchmod(file.fileno(), stat.S_IMODE(os.stat(target).st_mode))
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    finally:
        with suppress(OSError):
            os.unlink(temporary)


class _Ambiguous(dict[str, Any]):
    """An object with a key twice. It is refused when it is reached, and its place is known."""

    repeated: str


def _members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        members = _Ambiguous(members)
        members.repeated = Counter(name for name, _ in pairs).most_common(1)[0][0]
    return members
