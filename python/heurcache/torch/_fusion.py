"""Joins each traced convolution with what follows it, and picks the memory order of its result."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch

from ._graph import Node, Program, users_of
from ._kinds import ACTIVATIONS
from ._layers import Folded, gives_channels_last, memory_format, stays_channels_last
from ._pooling import MaxPool


@dataclass(eq=False)
class _Chain:
    """A convolution and the calls that join it, each the only user of the one before."""

    nodes: list[Node]
    z: Node | None = None

    def extend(self, users: dict[Node, list[Node]], *kinds: str) -> None:
        following = users[self.nodes[-1]]
        if len(following) == 1 and following[0].kind in kinds:
            node = following[0]
            if set(node.inputs()) == {self.nodes[-1]} == {node.args[0]}:
                self.nodes.append(node)


class _Fused:
    """Runs a chain as one layer, or call by call where heurcache cannot take the operands."""

    def __init__(self, chain: _Chain) -> None:
        conv, kinds = chain.nodes[0], {node.kind: node.function for node in chain.nodes}
        activation = next((name for name in ACTIVATIONS if name in kinds), None)
        self._layer = Folded(conv.function, kinds.get("norm"), activation)
        # Copies, since the last of the originals is about to stand for the whole chain.
        x, z = Node(), Node()
        copies: dict[Any, Node] = {chain.z: z}
        unfused = [x, z, Node(conv.function, (x,))]
        for before, node in zip(chain.nodes, chain.nodes[1:], strict=False):
            copies[before] = unfused[-1]
            args = tuple(copies[arg] if type(arg) is Node else arg for arg in node.args)
            unfused.append(Node(node.function, args, node.kwargs))
        self._unfused, self._adds = Program(unfused), chain.z is not None

    def __call__(self, x: Any, z: Any, channels_last: bool = True) -> Any:
        result = None if self._adds and z is None else self._layer(x, z, channels_last)
        if result is not None:
            return result
        result = self._unfused(x, z)
        if not channels_last and isinstance(result, torch.Tensor):
            return result.contiguous(memory_format=memory_format(False))
        return result


def fuse(nodes: list[Node]) -> list[Node]:
    """Return nodes that compute the same. Those given are changed."""
    users = users_of(nodes)
    chains = [_Chain([node]) for node in nodes if node.kind == "conv"]
    for chain in chains:
        if not _may_write_before_use(nodes, users, chain.nodes[0]):
            chain.extend(users, "norm")
        chain.extend(users, *ACTIVATIONS)
    _join_adds(nodes, users, chains)

    # A chain runs where its convolution stood, or else its add: z does not exist before that.
    replaced: dict[Node, Node | None] = {}
    convs = {}
    for chain in chains:
        first, last = chain.nodes[0], chain.nodes[-1]
        replaced |= dict.fromkeys(chain.nodes)
        replaced[next((node for node in chain.nodes if node.kind == "add"), first)] = last
        convs[last] = first.function
        last.function, last.args = _Fused(chain), (first.args[0], chain.z)
        last.kwargs, last.kind = {}, "fused"
    nodes = [kept for node in nodes if (kept := replaced.get(node, node))]
    for node in nodes:
        if node.kind == "max_pool":
            node.function = MaxPool(node.function)
    return _with_orders(nodes, convs)


def _may_write_before_use(nodes: list[Node], users: dict[Node, list[Node]], conv: Node) -> bool:
    """A batch norm moves up to its convolution, so nothing between may change its statistics."""
    for node in nodes[nodes.index(conv) + 1 :]:
        if node in users[conv]:
            break
        if not node.kind or (node.kind == "add" and node.in_place):
            return True
    return False


def _join_adds(nodes: list[Node], users: dict[Node, list[Node]], chains: list[_Chain]) -> None:
    places = {node: place for place, node in enumerate(nodes)}
    # These write only to what their own convolution made.
    harmless = {node for chain in chains for node in chain.nodes}
    ends = {chain.nodes[-1]: chain for chain in chains}
    for add in nodes:
        if add.kind != "add" or not all(type(arg) is Node for arg in add.args):
            continue
        private = [ends[arg] for arg in add.args if arg in ends and users[arg] == [add]]
        if add.in_place and ends.get(add.args[0]) not in private:
            continue  # Other nodes may read the tensor that it changes.
        for chain in sorted(private, key=lambda chain: -places[chain.nodes[0]]):
            # The convolution moves down to the add, so nothing on the way may change its input.
            passed = nodes[places[chain.nodes[0]] : places[add]]
            if chain.nodes[-1].kind in ("conv", "norm") and harmless.issuperset(passed):
                chain.z = add.args[add.args[0] is chain.nodes[-1]]
                chain.nodes.append(add)
                chain.extend(users, *ACTIVATIONS)
                harmless.update(chain.nodes)
                ends[chain.nodes[-1]] = chain
                break


def _with_orders(nodes: list[Node], convs: dict[Node, Any]) -> list[Node]:
    """Leave results channels-last, but for those whose strides something could see, as `view` or
    the caller can. These get the order that PyTorch would have given them."""
    users = users_of(nodes)
    exposed: set[Node] = set()
    for node in reversed(nodes):
        for user in users[node]:
            if user.kind == "flatten":  # The order decides whether it copies or gives a view.
                shows = node.kind != "global_pool"
            else:
                shows = not user.kind or (user in exposed and user.kind not in ("fused", "ends"))
            if shows:
                exposed.add(node)

    # For each value in an order of our choosing, the input and the convolutions that it came from.
    origins: dict[Node, tuple[Node, tuple[Any, ...]]] = {}
    result = []
    for node in nodes:
        if node.kind == "fused":
            source = node.args[0]
            first, earlier = origins.get(source, (None, ()))
            if first is None:
                first = Node(gives_channels_last, (source,))
                result.append(first)
            origin = first, (*earlier, convs[node])
            if node in exposed:
                result.append(Node(stays_channels_last, (first, *origin[1])))
                node.args += (result[-1],)
            else:
                origins[node] = origin
        elif node.kind != "ends" and (ours := [s for s in node.inputs() if s in origins]):
            origins[node] = origins[ours[0]]
        result.append(node)
    users = users_of(result)
    return [node for node in result if users[node] or node.function is not gives_channels_last]
