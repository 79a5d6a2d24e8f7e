"""Any product as a launch of the kernel `direct`."""

from __future__ import annotations

from .program import Program, kernel_type, run_instance, source_type
from .work import RUN, Product

# Operations each second on one multiprocessor: every multiplication loads one of its factors.
_RATE = 3e10


def type_arguments(program: Program) -> str:
    """Return the first template arguments of `direct` and of `depthwise`."""
    factors = (source_type(spec.dtype) for spec in program.task.factors)
    return ", ".join((kernel_type(program.task), *factors))


def add(program: Program, product: Product) -> None:
    seconds = 2 * product.run_count * RUN * product.terms / _RATE
    program.add_by_runs(run_instance("direct", type_arguments(program)), product, seconds)
