"""Every tile kernel, and the other kernels in each type."""

from heurcache.model.specs import TensorSpec
from heurcache.opkit.checking import poison
from heurcache.opkit.cuda import survey, tiles, work
from heurcache.opkit.cuda.program import run_instance
from heurcache.ops.conv.cuda import depthwise
from heurcache.ops.matmul.cuda import tiny

MATHS = (*tiles.SCALAR, *tiles.TENSOR, *tiles.SPLIT_TF32, *tiles.TF32)


def tile_instances():
    return [instance for math in MATHS for instance in math.instances()]


def other_instances():
    types = [work.SOURCE_TYPES[name] for name in work.KERNEL_TYPES.values()]
    factors = [f"{name}, {name}, {name}" for name in types]
    factors += ["signed char, unsigned char, signed char", "float, signed char, Half"]
    yield from (run_instance("transfer", name) for name in types)
    yield from (run_instance("direct", names) for names in factors)
    yield from (depthwise.instance(names, side) for names in factors for side in (0, 3))
    for spec in (TensorSpec((), dtype) for dtype in ("f2", "f4", "f8", "i1")):
        yield survey.instance(spec.dtype, poison(spec))
    yield from (depthwise.sliding_instance(name, stride) for name in types[:4] for stride in (1, 2))
    for dtype in ("float16", "bfloat16", "float32", "float64"):
        for side, kib in zip((3, 16), tiny.Tiny.space["kib"], strict=True):
            matrices = TensorSpec((100, side, side), dtype)
            yield tiny.instance(matrices, matrices, kib)[0]


def by_template():
    groups = {}
    for instance in (*tile_instances(), *other_instances()):
        groups.setdefault(instance.template, []).append(instance)
    return groups
