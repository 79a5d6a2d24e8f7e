"""The built-in operators: one folder each, with its algorithms in `cpu/` and `cuda/`."""

from functools import partial

from ..model.catalogue import BUILT_INS
from ..model.interrupts import imported

# Each operator's module, which is imported on first use. A private operator's name starts with
# "heurcache.", so that it takes no name from users' operators.
MODULES = {
    "conv2d": "conv.operator",
    "conv_bias": "conv.operator",
    "conv1d": "conv_nd.operator",
    "conv3d": "conv_nd.operator",
    "conv_transpose1d": "conv_nd.operator",
    "conv_transpose2d": "conv_nd.operator",
    "conv_transpose3d": "conv_nd.operator",
    "linear_filter": "filter.front",
    "matmul": "matmul.operator",
    "heurcache.max_pool2d": "pool.operator",
    "heurcache.avg_pool2d": "pool.ranges",
    "heurcache.adaptive_avg_pool2d": "pool.ranges",
    "heurcache.adaptive_max_pool2d": "pool.ranges",
    "heurcache.elementwise": "elementwise.operator",
    "heurcache.batch_norm": "elementwise.operator",
    "heurcache.softmax": "norm.operator",
    "heurcache.layer_norm": "norm.operator",
    "heurcache.group_norm": "norm.operator",
    "heurcache.resize": "resample.operator",
    "heurcache.pad": "resample.operator",
    "heurcache.attention": "attention.operator",
    "heurcache.linear": "linear.operator",
    "heurcache.scaled_conv": "fused.scaled.operator",
    "heurcache.expand_depthwise": "fused.expand.operator",
}

BUILT_INS.update(
    {name: partial(imported, f".{module}", __name__) for name, module in MODULES.items()}
)
