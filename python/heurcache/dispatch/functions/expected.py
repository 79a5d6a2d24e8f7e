"""What a run of the reference returned and left in its arguments, to compare other runs with."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...model.algorithm import Untunable
from ...tuning.leaves import Leaves, leaves
from ...tuning.verify import Tolerance
from . import aliases, gradients
from .copies import copied, sentinels

_MUTABLE = np.ndarray, np.void, set, bytearray

Values = Mapping[str, Any]


class Expected:
    """`effects` names the arguments that are outputs, and `private` says that all are copies."""

    def __init__(
        self, operator: Any, values: Values, result: Any, effects: list[str], private: bool
    ) -> None:
        self._effects = effects
        self._tolerance: Tolerance = operator.tolerance
        self.untouched = [name for name in values if name not in effects]
        # The result may be a buffer that the next run overwrites, or the caller's to change.
        self.leaves = [
            (where, copy.copy(value) if isinstance(value, _MUTABLE) else value)
            for where, value in self.observed(values, result)
        ]
        self._sharing = aliases.sharing_of(result, values)
        outputs = private and self._recorded(values, result)
        self._gradients = gradients.Gradients(outputs, values) if outputs else None
        if self._tolerance.check is not None:
            self._whole = {"": result, **{name: values[name] for name in effects}}
            try:
                self._whole = copied(self._whole, sentinels(values, operator.signature))
            except Untunable:
                if not private:
                    raise

    def observed(self, values: Values, result: Any) -> Leaves:
        effects = [leaf for name in self._effects for leaf in leaves(values[name], name)]
        return leaves(result, "result") + effects

    def wrong_values(self, values: Values, result: Any) -> str | None:
        check = self._tolerance.check
        if check is None:
            return self._tolerance.fault(self.observed(values, result), self.leaves)
        right = self._whole[""]
        pairs = [(name, values[name], self._whole[name]) for name in self._effects]
        if right is not None or not pairs:
            # `check` is written for the result. It judges an argument only if that is all there is.
            returned = [name for name, _, expected in pairs if expected is right]
            for name, value, expected in pairs:
                found, wanted = leaves(value, name), leaves(expected, name)
                if name not in returned and (fault := self._tolerance.fault(found, wanted)):
                    return fault
            pairs = [("the result", result, right), *(p for p in pairs if p[0] in returned)]
        for name, value, expected in pairs:
            verdict = check(value, expected)  # One that asserts returns None when it passes.
            if verdict is not None and not np.all(verdict):  # type: ignore[call-overload]
                return f"check= does not accept {name}"
        return None

    def wrong_gradients(self, values: Values, result: Any) -> str | None:
        if self._gradients is None:
            return None
        return self._gradients.fault(self._recorded(values, result), values, self._tolerance)

    def wrong_sharing(self, values: Values, result: Any) -> str | None:
        # An author who lets results differ from the reference's lets them be other arrays.
        copyable = self.untouched if self._tolerance != Tolerance() else []
        return aliases.sharing_of(result, values).fault(self._sharing, copyable)

    def _recorded(self, values: Values, result: Any) -> gradients.Tensors:
        return gradients.recorded(result, {name: values[name] for name in self._effects})
