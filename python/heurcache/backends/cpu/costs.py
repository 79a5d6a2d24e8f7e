"""The machine that cost models written in Python assume: that of the native kernels."""

from ... import _cpu
from .identity import WIDTHS, instruction_set

_PROCESSOR = _cpu.processor()

# Bytes of one core's second-level cache.
CORE_CACHE: int = _PROCESSOR["second_cache"]

# float32 operations in a second on one core. BLAS takes the widest vectors that the processor has,
# whatever the `isa` setting, and keeps two multiply-add units about four fifths busy.
_LANES = max(WIDTHS[instruction_set(None)], 128) // 32
BLAS_FLOPS: float = 0.8 * 2 * 2 * _LANES / _PROCESSOR["cycle_seconds"]

# One core's time for each line that leaves its own caches or enters them.
_LINE_BYTES, _LINE_CYCLES = 64, 20


def spill_seconds(size: float) -> float:
    """Return what it adds to write so many bytes and read them again, if they do not all stay in a
    core's cache beside the other operands."""
    lines = max(size - 0.8 * CORE_CACHE, 0) / _LINE_BYTES
    return float(2 * lines * _LINE_CYCLES * _PROCESSOR["cycle_seconds"])


def multiplies_bfloat16_faster(isa: str) -> bool:
    """Return whether products of bfloat16s take less time than those of float32s."""
    missing = _cpu.unavailable_kernels(isa)
    dots = "bfloat16_dot" not in missing and _PROCESSOR["bfloat_dot_cost"] < 2
    return dots or "bfloat16_amx" not in missing
