"""A 1×1 convolution is a `matmul` with no unfolding."""

from __future__ import annotations

from collections.abc import Sequence

from ....model.algorithm import Config, Plan
from ....model.problem import Problem
from ....opkit.algorithm import BuiltinAlgorithm, Kernel
from ....opkit.contraction import sums
from ....opkit.task import dense
from ..product import Product, prefers_channels_last
from ..task import CHANNELS_LAST, ConvTask


class Pointwise(BuiltinAlgorithm[ConvTask]):
    name = "pointwise"
    fuses = False
    batch_invariant = True

    def stage(self, task: ConvTask, config: Config) -> ConvTask:
        if self.kernel_refusal(task, config):
            return task
        task = task.plain()
        order = CHANNELS_LAST if prefers_channels_last(task) else None
        return task.replace(x=dense(task.x, order), w=dense(task.w), out=dense(task.out, order))

    def kernel_refusal(self, task: ConvTask, config: Config) -> str | None:
        if task.kernel != (1, 1) or task.stride != (1, 1) or task.padded:
            return "needs a 1×1 kernel with stride 1 and no padding"
        return None

    def kernel_children(self, task: ConvTask, config: Config) -> Sequence[Problem]:
        return [_product(task).problem()]

    def kernel_estimate(self, task: ConvTask, config: Config) -> float:
        return 1.5e-5 + sums.product_seconds(
            task.batch * task.groups,
            task.filters // task.groups,
            task.terms,
            task.height * task.width,
            sums.working_type(task),
            task.settings.threads,
        )

    def bind_kernel(self, task: ConvTask, config: Config, children: Sequence[Plan]) -> Kernel:
        multiply = _product(task).bind(children[0])
        return Kernel(lambda x, w, bias, z, out, scales: multiply(x, w, out))


def _product(task: ConvTask) -> Product:
    return Product(task, task.batch, task.out_height, task.x)
