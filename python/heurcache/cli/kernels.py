"""List the dispatch table: each operator's algorithms, and the calls that they are for."""

import json
from argparse import ArgumentParser, Namespace
from typing import Any

from ..dispatch.registry import registry
from ..offline.problems import operator_named
from . import common

EXAMPLES = """
heurcache kernels
heurcache kernels conv_bias --backend cpu
heurcache kernels --import mykernels --json
"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("operators", nargs="*", metavar="OPERATOR", help="(default: all)")
    parser.add_argument(
        "--backend",
        choices=("cpu", "cuda", "cuda_vendor", "rocm_vendor"),
        help="only algorithms that can run there",
    )


def run(options: Namespace) -> int:
    names = [operator_named(name).name for name in options.operators] or list(registry)
    whole = json.loads(registry.to_json())
    table = {name: whole[name] for name in names}
    if options.backend:
        for entry in table.values():
            entry["kernels"] = [
                kernel
                for kernel in entry["kernels"]
                if kernel["backend"] in (None, options.backend)
            ]
    if options.json:
        common.print_json(options, table)
    else:
        header = "operator", "algorithm", "backend", "layout", "dtype", "candidates", "attributes"
        rows = [_row(name, kernel) for name, entry in table.items() for kernel in entry["kernels"]]
        common.print_table(options, header, rows)
    return common.OK


def _row(operator: str, kernel: dict[str, Any]) -> tuple[Any, ...]:
    traits = [name for name in ("reproducible", "batch_invariant", "naive") if kernel[name]]
    if kernel["precision"] != "strict":
        traits.append(f"needs precision={kernel['precision']}")
    key = (kernel[part] or "any" for part in ("backend", "layout", "dtype"))
    return operator, kernel["name"], *key, len(kernel["candidates"]), ", ".join(traits)
