"""The scales and zero points of quantised calls. `src/core/quantised.pxi` works them out."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._core import Quantisation, Scales
from ..model.specs import QuantSpec
from .quantised import Quantized, QuantType

__all__ = ["Quantisation", "Scales", "quantisation_of"]


def quantisation_of(
    operator: str, task: Any, positions: Mapping[str, int], fixed: Mapping[str, Any]
) -> Quantisation:
    """Return what makes the `Scales` of a quantised contraction's calls."""
    return Quantisation(operator, task, positions, fixed, (QuantType, Quantized, QuantSpec))
