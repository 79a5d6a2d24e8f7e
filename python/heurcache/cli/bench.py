"""Time every algorithm on one problem.

Arguments go by position or as NAME=VALUE. An array is DTYPE[SIZES], or sizes joined by x for
float32. Any other value is JSON as in a workload, a Python literal, or a bare word. The store is
neither read nor written.
"""

import ast
import json
import re
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ..model import text
from ..model.errors import ArgumentError, brief
from ..model.settings import current
from ..offline.isolation import Job, tune_entry
from ..offline.problems import operator_named
from ..offline.schedule import ranked
from ..store import machines
from ..store.workload import SETTINGS, entry_from
from . import common, records

EXAMPLES = """
heurcache bench conv2d 1x64x56x56 64x64x3x3 padding=1
heurcache bench conv_bias x=1x64x56x56 w=64x64x3x3 activation=relu packed=true --threads 1
heurcache bench matmul 'int8[256,512]' 'int8[512,128]'
heurcache bench mykernels.cdist 'float64[1000,16]' 'float64[500,16]' --import mykernels
"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("operator", metavar="OPERATOR")
    parser.add_argument("arguments", nargs="*", metavar="ARGUMENT")
    parser.add_argument("--budget", type=common.duration, metavar="TIME", help="for the measuring")
    parser.add_argument(
        "--timeout",
        type=common.duration,
        metavar="TIME",
        help="after which a candidate has hung (default: 30s)",
    )
    for name in SETTINGS:
        parser.add_argument(f"--{name.replace('_', '-')}", metavar="VALUE", help="the setting")


def run(options: Namespace) -> int:
    names = list(operator_named(options.operator)._definition.signature.parameters)
    settings = {name: value for name in SETTINGS if (value := getattr(options, name))}
    try:
        arguments = _arguments(names, options.arguments)
        data = {"operator": options.operator, "arguments": arguments, "settings": settings}
        ((entry, _),) = ranked([entry_from(data, "bench")])
    except text.Malformed as error:
        raise ArgumentError(f"bench: {error}") from None
    budget = options.budget or current().budget or Job.budget
    result = tune_entry(entry, Job(tuple(options.imports), budget, options.timeout or Job.timeout))
    if not result.records:
        common.print_result(options, {"error": result.reason}, f"{entry}: {result.reason}")
        return common.FAILED
    record = result.records[0]
    if options.json:
        common.print_json(options, records.as_json(record))
    else:
        common.print_text(options, f"{entry}\non {machines.describe(record.identity)}")
        records.print_outcomes(options, record)
    return common.FAILED if result.status == "failed" else common.OK


def _arguments(names: Sequence[str], words: Sequence[str]) -> dict[str, Any]:
    arguments = {}
    for place, word in enumerate(words):
        if named := re.fullmatch(r"(\w+)=(.*)", word, re.DOTALL):
            name, word = named.groups()
        elif place < len(names):
            name = names[place]
        else:
            raise text.Malformed(f"{brief(word)} is one argument too many for {', '.join(names)}")
        if name in arguments:
            raise text.Malformed(f"{name} is given twice")
        arguments[name] = _value(word.strip())
    return arguments


def _value(word: str) -> Any:
    if re.fullmatch(r"\d+(x\d+)+|\d+x", word):
        return {"shape": word.removesuffix("x").split("x")}
    with suppress(json.JSONDecodeError):
        return text.parse(word)
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return json.loads(json.dumps(ast.literal_eval(word)))
    return word
