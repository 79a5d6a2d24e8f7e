"""Your own PyCUDA kernel as an algorithm: heurcache checks it, and picks its block size on the GPU.

Needs an NVIDIA GPU, nvcc and `pip install ".[cuda]"`.
"""

import numpy as np
import pycuda.autoprimaryctx  # noqa: F401  (pycuda.autoinit would make a context of its own)
from pycuda import gpuarray
from pycuda.compiler import SourceModule

import heurcache as hc

SOURCE = """
// Squared distances between the rows of a and of b, from square tiles in shared memory.
__global__ void distances(float* out, const float* a, const float* b, int m, int n, int depth) {
  __shared__ float tile_a[32][33], tile_b[32][33];
  const int side = blockDim.x, x = threadIdx.x, y = threadIdx.y;
  const int top = blockIdx.y * side, left = blockIdx.x * side;
  float sum = 0;
  for (int k = 0; k < depth; k += side) {
    tile_a[y][x] = top + y < m && k + x < depth ? a[(top + y) * depth + k + x] : 0;
    tile_b[y][x] = left + y < n && k + x < depth ? b[(left + y) * depth + k + x] : 0;
    __syncthreads();
    for (int i = 0; i < side; ++i) {
      const float difference = tile_a[y][i] - tile_b[x][i];
      sum += difference * difference;
    }
    __syncthreads();
  }
  if (top + y < m && left + x < n) out[(top + y) * n + left + x] = sum;
}
"""
kernel = SourceModule(SOURCE).get_function("distances")


@hc.operator
def distances(a, b, out):
    """The reference says what is right, so it is best kept simple: this one uses the host."""
    out.set(np.square(a.get()[:, None] - b.get()).sum(axis=-1))


@distances.algorithm(
    backend="cuda",
    dtypes=["float32"],
    when=lambda a, b, out: a.contiguous and b.contiguous and out.contiguous,
    space={"block": [8, 16, 32]},
    version=SOURCE,  # An edit to the kernel then voids its stored timings.
)
def tiled(a, b, out, *, block, stream):
    (m, depth), n = a.shape, b.shape[0]
    sizes, grid = map(np.int32, (m, n, depth)), (-(-n // block), -(-m // block))
    kernel(out, a, b, *sizes, block=(block, block, 1), grid=grid, stream=stream)


def main():
    points = np.random.default_rng(0).standard_normal((2, 100, 48), dtype=np.float32)
    a, b = map(gpuarray.to_gpu, points)
    out = gpuarray.empty((100, 100), np.float32)
    with hc.settings(mode="tune"):
        distances(a, b, out)
        print(distances.explain(a, b, out))


if __name__ == "__main__":
    main()
