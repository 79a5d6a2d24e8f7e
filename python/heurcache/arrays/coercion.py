"""Which objects count as arrays."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import _core
from ..model.errors import bad_argument, brief
from ..model.specs import TensorSpec


def as_array(operator: str, parameter: str, value: Any) -> Any:
    """Return an array that `spec_of` can describe, without a copy if the value is one already."""
    kind = type(value)
    if kind is np.ndarray or kind is TensorSpec or isinstance(value, _core.QuantTypeBase):
        return value
    if isinstance(value, _core.QuantizedBase):
        as_array(operator, parameter, value._values)
        return value
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        return _tensor(torch, operator, parameter, value)
    _refuse_mask(operator, parameter, value)
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    if hasattr(value, "__cuda_array_interface__"):
        return value
    if hasattr(value, "__dlpack__") and not isinstance(value, np.generic):
        if parameter == "out":
            _refuse_copy(operator, value)
        return value
    try:
        array = np.asanyarray(value)
    except (ValueError, RuntimeError) as error:  # The latter from tensors in a list.
        raise bad_argument(operator, parameter, value, f"an array ({brief(str(error))})") from None
    if array.dtype.kind in "OSU":
        raise bad_argument(operator, parameter, value, "an array of numbers", wrong_type=True)
    _refuse_mask(operator, parameter, array)
    for item in _arrays_in(value, array.ndim):
        _refuse_mask(operator, parameter, item)
    return np.asarray(array)


def refuse_masked_elements(operator: str, parameter: str, value: Any, ndim: int) -> None:
    """For functions that take any array, as SciPy's do: a mask that hides nothing is no error."""
    for part in value, *_arrays_in(value, ndim):
        if (mask := _mask_of(part)) is not None and np.any(mask):
            _refuse_mask(operator, parameter, part)


def _mask_of(value: Any) -> Any:
    # Not hasattr(value, ...), which would find a table's column of that name.
    declared = hasattr(type(value), "mask") or "mask" in getattr(value, "__dict__", ())
    return value.mask if declared and not callable(value.mask) else None  # pandas has a method.


def _refuse_mask(operator: str, parameter: str, value: Any) -> None:
    if _mask_of(value) is not None:
        allowed = "an array without a mask, such as its filled(np.nan)"
        raise bad_argument(operator, parameter, _A("masked array"), allowed, wrong_type=True)


def _arrays_in(value: Any, ndim: int) -> Iterator[Any]:
    """Yield the rows and blocks that nested lists of `ndim` dimensions hold in other types."""
    for item in value if ndim > 1 and isinstance(value, list | tuple) else ():
        yield from _arrays_in(item, ndim - 1) if isinstance(item, list | tuple) else [item]


def _refuse_copy(operator: str, out: Any) -> None:
    copied = False
    # If it cannot be exported at all, describing it for the key raises the error.
    with contextlib.suppress(BufferError, RuntimeError, TypeError, ValueError):
        copied = _core.exports_a_copy(out)
    if copied:
        allowed = "an array that exports its own memory through DLPack, and not a copy"
        raise bad_argument(operator, "out", noun_for(out), allowed)


def _tensor(torch: Any, operator: str, parameter: str, tensor: Any) -> Any:
    """A hit skips this for the tensors that `src/core/torch.pxi` accepts, so a refusal that is
    added here needs its check there."""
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
    if _a_mode_traces(torch._C):
        allowed = (
            "one outside make_fx, torch.export and fake or functional modes, which would record"
            " the result as a constant"
        )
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


def _a_mode_traces(native: Any) -> bool:
    """Whether a mode is recording a graph. Others, such as FlopCounterMode, only observe."""
    if native._len_torch_dispatch_stack():
        keys = native._TorchDispatchModeKey
        if any(map(native._get_dispatch_mode, (keys.PROXY, keys.FAKE, keys.FUNCTIONAL))):
            return True
    # Export and make_fx(pre_dispatch=True) keep their modes apart from that stack.
    return bool(
        native._is_torch_function_mode_enabled()
        and native._dispatch_tls_is_dispatch_key_included(native.DispatchKey.PreDispatch)
    )


def noun_for(value: Any) -> str:
    """Stand for a value in an error by its type, where its contents are beside the point."""
    return _A(type(value).__name__)


class _A(str):
    """A noun that stands for a value in an error."""

    def __repr__(self) -> str:
        return f"a {self}"
