"""Tells an exception that a signal handler raised from one that the running code raised itself.

A handler's exception can have any type, and can appear on any line. So wherever a call goes on
after `except Exception`, or after `except OSError`, which takes a `TimeoutError`, the block starts
with `propagate(error)`.
"""

import _signal  # type: ignore[import-not-found]
import ctypes
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextlib import suppress as _suppress
from functools import partial
from importlib import import_module
from types import CodeType, FrameType, ModuleType, TracebackType
from typing import Any

from .forks import between_forks

_MARK = "_heurcache_interrupt"
_HAS_VARARGS = 4
_SIGACTION_BYTES = 256  # More than any system's structure takes.
_sigaction = ctypes.CDLL(None).sigaction


def propagate(error: BaseException) -> None:
    """Raise the exception of a signal handler, if `error` is one or was raised because of one."""
    if (original := find(error)) is not None:
        context = original.__context__
        try:
            raise original
        finally:
            original.__context__ = context


class suppress(_suppress):
    """`contextlib.suppress`, except that it lets a signal handler's exception through."""

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        if error is not None:
            propagate(error)
        return super().__exit__(kind, error, trace)  # type: ignore[arg-type]


@contextmanager
def deferred() -> Iterator[None]:
    """Run the program's signal handlers only when the block ends. Plain Ctrl-C is not deferred.

    This is for lazy imports. Python's importer takes a handler's `TimeoutError` for a missing file,
    and remembers that.
    """
    arrived: list[int] = []

    def run_handlers() -> None:
        with ExitStack() as calls:
            for number in reversed(arrived):
                calls.callback(_run_handler, handlers[number], number)

    in_main = threading.current_thread() is threading.main_thread()
    handlers = {
        number: handler
        for number in range(1, _signal.NSIG if in_main else 0)
        if callable(handler := _signal.getsignal(number))
        and handler is not _signal.default_int_handler
    }

    def note(number: int, frame: object) -> None:
        arrived.append(number)

    def restore(number: int) -> None:
        if _signal.getsignal(number) is note:  # Else an imported module has set its own.
            _set_handler(number, handlers[number])

    with ExitStack() as stack:
        stack.callback(run_handlers)
        for number in handlers:
            stack.callback(restore, number)
            _set_handler(number, note)
        yield


def imported(name: str, package: str | None = None) -> ModuleType:
    """Import a module, with signal handlers `deferred`."""
    with deferred(), between_forks():
        return import_module(name, package)


def _run_handler(handler: Any, number: int) -> None:
    handler(number, sys._getframe())


def _set_handler(number: int, handler: Any) -> None:
    """Change only Python's handler: not the signal's flags, or a handler that C code has set."""
    action = ctypes.create_string_buffer(_SIGACTION_BYTES)
    _sigaction(number, None, action)
    try:
        with _suppress(ValueError):  # As under gevent, where another thread can seem the main one.
            _signal.signal(number, handler)
    finally:
        _sigaction(number, action, None)


def find(error: BaseException) -> BaseException | None:
    """Return the handler's exception among `error` and those that led to it, else None."""
    for link in _chain(error):
        if _MARK in vars(link):
            return link
        entered = [entry.tb_frame for entry in _entries(link)][1:]
        handlers = _handlers() if entered else ()
        if any(frame.f_code in handlers or _called_as_handler(frame) for frame in entered):
            return link
    return None


def may_be_injected(error: BaseException) -> bool:
    """Return whether another thread may have set this exception, as some time-out libraries do.

    Such an exception has no arguments, and no `raise` statement raised it.
    """
    from opcode import opmap

    *_, last = _entries(error)
    instruction = last.tb_frame.f_code.co_code[last.tb_lasti]
    return not error.args and instruction != opmap["RAISE_VARARGS"]


def mark(error: BaseException) -> BaseException:
    """Make `find` return this exception from now on."""
    vars(error)[_MARK] = True
    return error


def _entries(error: BaseException) -> Iterator[TracebackType]:
    entry = error.__traceback__
    while entry is not None:
        yield entry
        entry = entry.tb_next


def _chain(error: BaseException) -> Iterator[BaseException]:
    """Stop at an exception that a caller is handling: it has already had its effect."""
    seen = set()
    link: BaseException | None = error
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        yield link
        link = link.__cause__ or link.__context__
        if link is not None and link.__traceback__ and _is_running(link.__traceback__.tb_frame):
            return


def _is_running(frame: FrameType) -> bool:
    caller: FrameType | None = sys._getframe(1)
    while caller is not None and caller is not frame:
        caller = caller.f_back
    return caller is not None


def _handlers() -> list[CodeType]:
    codes = []
    for handler in filter(callable, map(_signal.getsignal, range(1, _signal.NSIG))):
        function = handler.func if isinstance(handler, partial) else handler
        if code := getattr(
            function, "__code__", getattr(type(function).__call__, "__code__", None)
        ):
            codes.append(code)
    return codes


def _called_as_handler(frame: FrameType) -> bool:
    """A handler that has since been removed is known by its arguments: a number, then a frame."""
    code, variables = frame.f_code, frame.f_locals
    values = [variables.get(name) for name in code.co_varnames[: code.co_argcount]]
    if code.co_flags & _HAS_VARARGS:
        rest = variables.get(code.co_varnames[code.co_argcount + code.co_kwonlyargcount])
        values += rest if type(rest) is tuple else ()
    return any(
        type(number) is int and type(interrupted) is FrameType and interrupted is frame.f_back
        for number, interrupted in zip(values, values[1:], strict=False)  # noqa: RUF007
    )
