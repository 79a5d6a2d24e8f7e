"""Pins the public interface. Lines may be added to the pinned file; none may change or go."""

import dataclasses
import inspect
from pathlib import Path

import heurcache as hc
from heurcache.dispatch.operator import CacheInfo
from heurcache.model.report import CandidateReport
from heurcache.model.settings import _SETTINGS

PINNED = Path(__file__).parent / "fixtures" / "interface.txt"


def parameters(function):
    """Yield a line for each parameter, so that adding one at the end breaks nothing."""
    try:
        listed = inspect.signature(function).parameters.values()
    except ValueError:
        return
    for place, parameter in enumerate(p for p in listed if p.name != "self"):
        where = "keyword" if parameter.kind >= parameter.KEYWORD_ONLY else place
        yield f"{where} {parameter.replace(annotation=parameter.empty)}"


def describe(name, thing):
    yield name
    is_class = isinstance(thing, type)
    if is_class and issubclass(thing, BaseException):
        yield from (f"{name} is a {base.__name__}" for base in thing.__mro__[1:-3])
        return
    if is_class and dataclasses.is_dataclass(thing):
        yield from (f"{name}.{field.name}" for field in dataclasses.fields(thing))
    if callable(thing) and thing not in (hc.Operator, hc.Report, CandidateReport):
        yield from (f"{name}({line})" for line in parameters(thing))
    if is_class or thing is hc.registry:
        for member in dir(thing):
            if not member.startswith("_"):
                yield from describe(f"{name}.{member}", getattr(thing, member))


def interface():
    from heurcache.cli import COMMANDS
    from heurcache.dispatch.functions import algorithm, definition

    for name in hc.__all__:
        yield from describe(name, getattr(hc, name))
    for module in hc.ndimage, hc.signal:
        for name in module.__all__:
            yield from describe(
                f"{module.__name__.partition('.')[2]}.{name}", getattr(module, name)
            )
    yield from describe("CandidateReport", CandidateReport)
    yield f"CacheInfo{CacheInfo._fields}"
    yield from (f"operator(keyword {name})" for name in definition._DEFAULTS)
    yield from (f"Operator.algorithm(keyword {name})" for name in algorithm._DEFAULTS)
    yield from (f"setting {name}" for name in _SETTINGS)
    yield from (f"command {name}" for name in COMMANDS)


def test_the_public_interface_is_the_pinned_one():
    pinned, current = set(PINNED.read_text().splitlines()), set(interface())
    assert sorted(pinned - current) == [], "programs written for a release need these"
    assert sorted(current - pinned) == [], f"add these to {PINNED.name}, or make them private"
