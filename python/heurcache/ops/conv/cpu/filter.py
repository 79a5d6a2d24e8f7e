"""An image filter by direct sums, with vectors along the rows."""

from ._compiled import PlaneFilter


class Filter(PlaneFilter):
    name = "filter"
