"""The general product by packed panels, threaded across the batch and then within a product."""

from types import MappingProxyType

from ._compiled import CompiledMatmul


class Packed(CompiledMatmul):
    name = "packed"
    # The size of the packed block, which should fill about half of the second-level cache.
    space = MappingProxyType({"cache_kib": (256, 96, 768)})
