"""Which objects count as arrays."""

import sys
from typing import Any

import numpy as np

from ..model.errors import bad_argument, brief
from ..model.specs import TensorSpec


def as_array(operator: str, parameter: str, value: Any) -> Any:
    """Return an array that `spec_of` can describe, without a copy if the value is one already."""
    kind = type(value)
    if kind is np.ndarray or kind is TensorSpec or hasattr(kind, "_heurcache_spec_"):
        return value
    if isinstance(value, np.ndarray):
        masked = sys.modules.get("numpy.ma")
        if masked and isinstance(value, masked.MaskedArray):
            allowed = "an array without a mask, such as its filled(np.nan)"
            raise bad_argument(operator, parameter, _A("masked array"), allowed, wrong_type=True)
        return np.asarray(value)
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        return _tensor(torch, operator, parameter, value)
    if hasattr(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__"):
        return value
    try:
        array = np.asarray(value)
    except (ValueError, RuntimeError) as error:  # The latter from tensors in a list.
        raise bad_argument(operator, parameter, value, f"an array ({brief(str(error))})") from None
    if array.dtype.kind in "OSU":
        raise bad_argument(operator, parameter, value, "an array of numbers", wrong_type=True)
    return array


def _tensor(torch: Any, operator: str, parameter: str, tensor: Any) -> Any:
    if tensor.requires_grad:
        if torch.is_grad_enabled():
            allowed = (
                "one that does not, since no gradient is kept: use detach() or torch.no_grad()"
            )
            raise bad_argument(operator, parameter, _A("tensor that requires a gradient"), allowed)
        tensor = tensor.detach()
    if tensor.layout is not torch.strided or tensor.is_quantized or tensor.is_nested:
        found = _A("sparse, nested or quantised tensor")
        raise bad_argument(operator, parameter, found, "a dense one", wrong_type=True)
    kind, plain = type(tensor), torch.Tensor
    if kind is not plain and kind.__torch_dispatch__ is not plain.__torch_dispatch__:
        allowed = "a plain tensor, whose memory holds its values"
        raise bad_argument(operator, parameter, noun_for(tensor), allowed, wrong_type=True)
    if torch._C._get_tracing_state():
        allowed = "one outside torch.jit.trace, which would record the result as a constant"
        raise bad_argument(operator, parameter, _A("traced tensor"), allowed)
    forward = torch.autograd.forward_ad
    if forward._current_level >= 0 and forward.unpack_dual(tensor).tangent is not None:
        allowed = "one without, since no gradient is kept: use detach()"
        raise bad_argument(operator, parameter, _A("tensor with a tangent"), allowed)
    if tensor.is_conj() or tensor.is_neg():  # Their memory holds other values than they show.
        if parameter == "out":
            found = _A("lazily conjugated or negated tensor")
            raise bad_argument(operator, parameter, found, "a plain one")
        tensor = tensor.resolve_conj().resolve_neg()
    return tensor


def noun_for(value: Any) -> str:
    """Stand for a value in an error by its type, where its contents are beside the point."""
    return _A(type(value).__name__)


class _A(str):
    """A noun that stands for a value in an error."""

    def __repr__(self) -> str:
        return f"a {self}"
