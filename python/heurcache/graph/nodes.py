"""The nodes of a network. Each has one value, and none changes another's."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from ..opkit.types import FLOAT32, Array, DType

Shape: TypeAlias = tuple[int, ...]

# Kinds that only read their operand "x" under other indices.
VIEWS = frozenset({"permute", "reshape", "narrow", "expand"})


class Unsupported(Exception):
    """A network cannot hold this operation. The message is the reason."""


@dataclass(eq=False, repr=False)
class Node:
    """`kind` is "input", "constant", "concat", one of `VIEWS`, or a key of `operators.OPERATORS`.
    An operator's `operands` and `options` have the names of its parameters."""

    kind: str
    shape: Shape
    operands: dict[str, Node] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    # The front end's type, until `precision` has put the stored one in its place.
    dtype: DType = FLOAT32
    # The front end's name for where it came from.
    label: str = ""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def become(self, other: Node) -> None:
        """Compute the same value as `other` does, so that no user of this node need change."""
        assert other.shape == self.shape, (self.kind, other.kind)
        self.kind, self.label = other.kind, other.label or self.label
        self.operands, self.options = dict(other.operands), dict(other.options)

    def changed(self, options: dict[str, Any] | None = None, /, **operands: Node) -> Node:
        """Return a copy with some options and operands replaced or added."""
        merged = self.options | (options or {})
        return Node(self.kind, self.shape, self.operands | operands, merged, self.dtype, self.label)


@dataclass(eq=False, repr=False)
class Constant(Node):
    """Values that `load` makes when they are needed. Constants with equal keys have equal values,
    so a network for other sizes finds its packed weights without reading them again."""

    key: Hashable = None
    load: Callable[[], Array] = field(kw_only=True)
    # Its value, if it was given as a number.
    number: float | None = None


def ordered(results: Sequence[Node]) -> list[Node]:
    """Return what the results depend on, each node after its operands."""
    order: list[Node] = []
    seen: set[Node] = set()
    waiting = [(node, False) for node in reversed(results)]
    while waiting:
        node, ready = waiting.pop()
        if ready:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            waiting.append((node, True))
            waiting += [(operand, False) for operand in reversed(node.operands.values())]
    return order


def count_uses(nodes: Iterable[Node], results: Sequence[Node]) -> Counter[Node]:
    return Counter([*results, *(operand for node in nodes for operand in node.operands.values())])


Rule: TypeAlias = Callable[[Node, Counter[Node]], Node | None]


def rewrite(results: Sequence[Node], *rules: Rule) -> None:
    """Apply rules until none applies. A rule takes a node and how often each node is used, and
    returns an equal node or None. A rule's new nodes count as unused until the next round."""
    changed = True
    while changed:
        nodes, changed = ordered(results), False
        uses = count_uses(nodes, results)
        for node in nodes:
            for rule in rules if node.operands else ():
                if (better := rule(node, uses)) is not None:
                    node.become(better)
                    changed = True
