"""Describe this machine, the settings and the store, and say what CUDA support lacks."""

import json
import platform
from argparse import ArgumentParser, Namespace
from typing import Any

import numpy as np

from .. import __version__, _cpu
from ..model.settings import from_environment
from ..store import label_of, machines
from . import common, records

EXAMPLES = """
heurcache info
heurcache info --json
"""


def add_arguments(parser: ArgumentParser) -> None:
    pass


def run(options: Namespace) -> int:
    from ..backends.cuda import diagnose

    settings = from_environment()
    location = options.store or settings["store"]
    settings["store"] = location and label_of(location)
    data: dict[str, Any] = {
        "versions": {
            "heurcache": __version__,
            "python": platform.python_version(),
            "numpy": np.__version__,
        },
        "machine": json.loads(machines.cpu_identity())
        | {"instruction_sets": list(_cpu.instruction_sets())},
        "cuda": diagnose(),
        "store": _store(location),
        "settings": settings,
    }
    if options.json:
        common.print_json(options, data)
    else:
        rows = [
            ("" if place else section, name, _shown(value))
            for section, facts in data.items()
            for place, (name, value) in enumerate(facts.items())
        ]
        common.print_table(options, ("", "", ""), rows)
    return common.OK


def _store(location: str | None) -> dict[str, Any]:
    if location == "none":
        return {"location": "none"}
    facts: dict[str, Any] = {"location": label_of(location)}
    try:
        store = records.the_store()
        facts["location"] = getattr(store, "path", facts["location"])
        identities = [record.identity for record in store.records()]
    except Exception as error:  # This command is for finding out what is wrong.
        return facts | {"fault": common.redact(str(error))}
    return facts | {"problems": len(identities), "machines": len(set(identities))}


def _shown(value: Any) -> str:
    return ", ".join(value) if isinstance(value, list) else "-" if value is None else str(value)
