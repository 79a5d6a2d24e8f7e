"""A matmul task as products for the kernels."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from ....opkit.cuda.work import Epilogue, Operand, Product, Window, strides_of
from ..task import MatmulTask


def products(task: MatmulTask) -> Iterator[Product]:
    """A kernel covers two batch axes: the longest two. Any others take a launch for each index."""
    sizes = (1, 1, *task.batch)
    strides = {name: [0, 0, *strides_of(task, name)] for name in task.operands}
    *looped, outer, inner = sorted(range(len(sizes)), key=sizes.__getitem__)
    for index in itertools.product(*(range(sizes[axis]) for axis in looped)):
        operands = {}
        for name, steps in strides.items():
            row, col = steps[-2:]
            within = (row, 0, 0, col) if name == "b" else (0, 0, row, col)
            offset = sum(at * steps[axis] for at, axis in zip(index, looped, strict=True))
            operands[name] = Operand.of(task, name, (steps[outer], steps[inner], *within), offset)
        yield Product(
            operands["a"],
            operands["b"],
            operands["out"],
            batch=(sizes[outer], sizes[inner]),
            rows=(1, 1, task.m),
            cols=task.n,
            depth=task.k,
            window=Window(1, task.m),
            epilogue=Epilogue.of(task),
        )


def with_shared_b_folded(product: Product) -> Product:
    """Treat a batch that shares one b as more rows, which leaves fewer tiles part empty."""
    (a, b), (outer, inner), m = product.factors, product.batch, product.rows[2]
    if b.batch[1]:
        return product
    a, out = (
        x._replace(batch=(x.batch[0], 0), row=(0, x.batch[1], x.row[2])) for x in (a, product.out)
    )
    return product.with_(
        a=a, out=out, batch=(outer, 1), rows=(1, inner, m), window=Window(inner, m)
    )
