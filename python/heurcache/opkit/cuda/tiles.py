"""Matmul and implicit GEMM as launches of the kernel `tiled`."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

from ...backends.cuda.compiler import Instance
from ...model.algorithm import Config
from ...model.specs import dtype_name, dtype_of
from ..contraction.task import C
from ..tiling import ceil_div
from ..types import DType
from . import work
from .algorithm import ProgramAlgorithm
from .program import BYTES_PER_SECOND, Launch, Program
from .work import CHUNK, Epilogue, Operand, Product, Window

# These follow tile_loads.cuh and tiled.cu.
_TILE_BYTES = 128
_SPILL_PADDING = 8

_STAGES = 3
_MAX_SPLITS = 32


class Math(NamedTuple):
    """A way to multiply tiles of one type."""

    dtype: str
    # The tensor cores' product, or None for scalar arithmetic.
    product: str | None
    # Operations each second on one multiprocessor, for estimates.
    rate: float
    tiles: tuple[str, ...]

    @property
    def takes_wide_b(self) -> bool:
        """Whether b may be contiguous along its columns, and not only along the summed axis."""
        return self.dtype != "int8"

    def instance(self, tile: str, wide_b: bool, unfold: bool) -> Instance:
        rows, cols = tile_shape(tile)
        wide = str(wide_b).lower()
        if self.product is None:
            name = f"ScalarMath<{work.SOURCE_TYPES[self.dtype]}, {rows}, {cols}, {wide}>"
            threads = 256
        else:
            down, across = self._warps(rows, cols, unfold)
            name = f"TensorMath<{self.product}, {rows}, {cols}, {down}, {across}, {wide}>"
            threads = 32 * down * across
        spilled = rows * (cols + _SPILL_PADDING) * (8 if self.dtype == "float64" else 4)
        shared_bytes = max(_STAGES * (rows + cols) * _TILE_BYTES, spilled)
        return Instance("tiled", f"{name}, {_STAGES}, {str(unfold).lower()}", threads, shared_bytes)

    def _warps(self, rows: int, cols: int, unfold: bool) -> tuple[int, int]:
        """Fewer warps reuse each fragment more, so take the fewest whose registers suffice."""
        if self.product == "SplitTf32Product":
            return rows // 32, cols // 32
        lean = not unfold and self.dtype in ("float16", "bfloat16")
        return 2, 2 if cols == 64 or (cols == 128 and lean) else 4

    def instances(self) -> Iterator[Instance]:
        for tile in self.tiles:
            yield self.instance(tile, wide_b=False, unfold=False)
            yield self.instance(tile, wide_b=False, unfold=True)
            if self.takes_wide_b:
                yield self.instance(tile, wide_b=True, unfold=False)


_TWO_TILES = ("128x128", "64x64")
_FOUR_TILES = (*_TWO_TILES, "128x64", "128x256")

SCALAR = Math("float32", None, 3e11, _TWO_TILES), Math("float64", None, 1e11, ("64x64",))
TENSOR = (
    Math("float16", "HalfProduct", 3e12, _FOUR_TILES),
    Math("bfloat16", "BFloatProduct", 3e12, _FOUR_TILES),
    Math("int8", "Int8Product", 5e12, _TWO_TILES),
)
SPLIT_TF32 = (Math("float32", "SplitTf32Product", 3.3e11, ("128x64", "64x64")),)
TF32 = (Math("float32", "Tf32Product", 1.2e12, _TWO_TILES),)


def tile_shape(tile: str) -> tuple[int, int]:
    rows, _, cols = tile.partition("x")
    return int(rows), int(cols)


class TiledAlgorithm(ProgramAlgorithm[C]):
    """With `splits`, several blocks share each sum, for results too small to fill the GPU."""

    def __init__(
        self, name: str, maths: Sequence[Math], precision: str = "strict", *, splits: bool = False
    ) -> None:
        self.name, self.maths, self.precision, self.splits = name, maths, precision, splits
        self.batch_invariant = not splits  # The number of parts depends on the size of the batch.
        tiles = dict.fromkeys(tile for each in maths for tile in each.tiles)
        self.space = {"tile": ("64x64", "128x128") if splits else tuple(tiles)}

    @classmethod
    def variants(cls, scalar_name: str) -> list[Self]:
        """Return one algorithm for each way to multiply tiles."""
        return [
            cls(scalar_name, SCALAR),
            cls("tensor_core", TENSOR),
            cls("split_tf32", SPLIT_TF32, "default"),
            cls("tf32", TF32, "fast"),
            cls("split_k", (*SCALAR, *TENSOR), splits=True),
        ]

    @abstractmethod
    def products(self, task: C, math: Math) -> Iterable[Product]:
        """Yield what makes up the task."""

    def kernel_refusal(self, task: C, config: Config) -> str | None:
        if (chosen := self._math(task)) is None:
            return "needs operands of " + " or ".join(each.dtype for each in self.maths)
        if task.zero_points:
            return "needs zero points of 0"
        if config["tile"] not in chosen.tiles:
            return f"has no such tile for {chosen.dtype}"
        return None

    def build(self, task: C, config: Config, program: Program) -> str | None:
        chosen = self._math(task)
        assert chosen
        for product in self.products(task, chosen):
            splits = _split_count(program, product, chosen, config["tile"]) if self.splits else 1
            if self.splits and splits < 2:
                return "the result fills the GPU, or the sums are too short to split"
            program.reuse_workspace()
            _add(program, product, chosen, config["tile"], splits)
        return None

    def _math(self, task: C) -> Math | None:
        name = dtype_name(task.types.promoted)
        if name == "int32":
            name = "int8" if all(spec.dtype == "int8" for spec in task.factors) else name
        return next((each for each in self.maths if each.dtype == name), None)


def _tile_count(product: Product, tile: str) -> int:
    rows, cols = tile_shape(tile)
    return product.batch_count * ceil_div(product.row_count, rows) * ceil_div(product.cols, cols)


def _split_count(program: Program, product: Product, chosen: Math, tile: str) -> int:
    """Aim for two blocks on each multiprocessor, each with enough tiles to fill its pipeline."""
    steps = ceil_div(product.terms * dtype_of(chosen.dtype).itemsize, _TILE_BYTES)
    wanted = 2 * program.device.multiprocessors // _tile_count(product, tile)
    splits = max(1, min(wanted, steps // _STAGES, _MAX_SPLITS))
    return ceil_div(steps, ceil_div(steps, splits))


def _add(program: Program, product: Product, chosen: Math, tile: str, splits: int) -> None:
    dtype = dtype_of(chosen.dtype)
    product, unfold = _with_loadable_a(program, product, dtype)
    product, wide_b = _with_loadable_b(program, product, dtype, unfold, chosen.takes_wide_b)
    instance = chosen.instance(tile, wide_b, unfold)

    summing = product
    if splits > 1:
        shape = *product.batch, *product.rows, product.cols
        parts, size = program.temporary(program.task.types.accumulator, shape)
        program.reserve((splits - 1) * size)
        product = product.with_(splits=splits, split_bytes=size)
        summing = product.with_(out=parts, epilogue=Epilogue())

    (rows, cols), blocks = tile_shape(tile), _tile_count(product, tile)
    # Smaller tiles reuse less of what they load, and the last wave of blocks may leave some idle.
    rate = chosen.rate / (0.6 + 25 / rows + 25 / cols)
    depth = ceil_div(product.terms * dtype.itemsize, splits * _TILE_BYTES) * _TILE_BYTES
    written = rows * cols * summing.out.dtype.itemsize / BYTES_PER_SECOND
    each = 2 * rows * cols * depth / dtype.itemsize / rate + written
    width = min(program.device.multiprocessors, blocks * splits)
    launch = Launch(
        instance, summing, (blocks, splits), (instance.threads, 1), instance.shared_bytes
    )
    program.add(launch, each * ceil_div(blocks * splits, width) * width)
    if splits > 1:
        program.transfer(product.with_(a=parts, b=None, depth=product.cols))


def _with_loadable_a(program: Program, product: Product, dtype: DType) -> tuple[Product, bool]:
    """Return the product with an `a` that the kernel can load, and whether it has to unfold it."""
    a, window = product.a, product.window
    images, lines, length = product.rows
    is_matrix = window == Window(lines, length)
    if not (is_matrix and _row_stride(product, a) is not None and _is_deep(a, dtype, *a.row)):
        whole_chunks = product.depth * dtype.itemsize % CHUNK == 0
        if not (whole_chunks and _is_deep(a, dtype, *a.row)):
            extent = images, window.height, window.width
            a = program.pack(a, dtype, product.batch, extent, product.depth)
        if not is_matrix or _row_stride(product, a) is None:
            return product.with_(a=a), True
    return product.with_(a=a._replace(row=(0, 0, _row_stride(product, a) or 0))), False


def _with_loadable_b(
    program: Program, product: Product, dtype: DType, unfold: bool, takes_wide: bool
) -> tuple[Product, bool]:
    """Return the product with a `b` that the kernel can load, and whether it is wide."""
    b, window, size = product.factors[1], product.window, dtype.itemsize
    channel, y, x = b.row
    taps = window.kernel_height, window.kernel_width
    # An unfolded image has its channels padded to whole chunks, and b must match it.
    depth = ceil_div(product.depth * size, CHUNK) * CHUNK // size if unfold else product.depth
    step = work.merged_stride((*taps, product.depth), (y, x, channel))
    if depth == product.depth and step and _is_deep(b._replace(col=step), dtype, b.col):
        return product, False
    if takes_wide and not unfold and _is_deep(b, dtype, channel):
        return product, True
    filters = b._replace(row=(b.col, y, x), col=channel)
    packed = program.pack(filters, dtype, product.batch, (product.cols, *taps), product.depth)
    return product.with_(b=packed._replace(col=packed.row[0]), depth=depth), False


def _is_deep(operand: Operand, dtype: DType, *strides: int) -> bool:
    """Whether an operand's columns can be copied as they are, in whole chunks."""
    same = operand.dtype == dtype and operand.col == dtype.itemsize
    return same and operand.aligned(CHUNK, *strides)


def _row_stride(product: Product, operand: Operand) -> int | None:
    return work.merged_stride(product.rows, operand.row)
