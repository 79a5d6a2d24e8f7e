"""A traced `forward`: a list of calls, and how to run it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(eq=False)
class Node:
    """One call, or with no function one input. Its arguments hold other nodes, at any depth.

    `kind` is the name of an operation whose behaviour is known (see `_kinds`), else empty.
    `in_place` marks an add that writes to its first operand.
    """

    function: Any = None
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    kind: str = ""
    in_place: bool = False

    def inputs(self) -> Iterator[Node]:
        """Yield each node that it reads, as often as it does."""
        found: list[Any] = []
        rebuild((self.args, self.kwargs), found.append)
        return (value for value in found if isinstance(value, Node))


def rebuild(value: Any, change: Callable[[Any], Any]) -> Any:
    """Return a copy of nested containers, with `change` applied to all else."""
    kind = type(value)
    if kind is tuple or kind is list:
        return kind([rebuild(item, change) for item in value])
    if kind is dict:
        return {change(key): rebuild(item, change) for key, item in value.items()}
    if kind is slice:
        return slice(*rebuild((value.start, value.stop, value.step), change))
    return change(value)


def users_of(nodes: Sequence[Node]) -> dict[Node, list[Node]]:
    users: dict[Node, list[Node]] = {node: [] for node in nodes}
    for node in nodes:
        for source in node.inputs():
            users[source].append(node)
    return users


class Program:
    """Runs nodes that begin with the inputs and end with the result."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes = nodes
        users = users_of(nodes)
        # Each value is dropped after its last use, so that the next layer gets warm memory.
        self._steps = [
            (node, [source for source in set(node.inputs()) if users[source][-1] is node])
            for node in nodes
            if node.function is not None
        ]

    def __call__(self, *inputs: Any) -> Any:
        values = dict(zip(self._nodes, inputs, strict=False))

        def fetch(value: Any) -> Any:
            return values[value] if type(value) is Node else value

        for node, finished in self._steps:
            args = [values[a] if type(a) is Node else rebuild(a, fetch) for a in node.args]
            values[node] = node.function(*args, **(node.kwargs and rebuild(node.kwargs, fetch)))
            del args
            for source in finished:
                del values[source]
        return values[self._nodes[-1]]
