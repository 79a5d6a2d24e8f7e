"""An image filter by direct sums, with vectors along the rows."""

from ._native import PlaneFilter


class Filter(PlaneFilter):
    name = "filter"
