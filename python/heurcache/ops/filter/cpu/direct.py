"""Direct sums, with all the passes of a separable kernel fused in the cache.

Each call examines the weights. It notices a separable kernel and a box, and sums 8-bit pixels in
16 bits where that is exact enough.
"""

from ._native import NativeFilter


class Direct(NativeFilter):
    name = "direct"
    batch_invariant = True
