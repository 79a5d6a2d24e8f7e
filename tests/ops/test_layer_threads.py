import numpy as np
import pytest
import threadpoolctl

import heurcache as hc
from heurcache.ops.matmul.cpu.blas import Blas


@pytest.mark.parametrize(
    ("dtype", "path", "threads"),
    [(np.float32, "pointwise", 1), (np.float32, "pointwise/blas", 2), (np.float64, "pointwise", 2)],
)
def test_a_float32_layer_leaves_no_blas_threads_spinning(dtype, path, threads, monkeypatch):
    libraries = threadpoolctl.ThreadpoolController().select(user_api="blas")
    if not libraries.lib_controllers:
        pytest.skip("threadpoolctl knows no BLAS here")
    seen, matmul = [], np.matmul

    def spy(*args, **kwargs):
        seen.append(min(library.num_threads for library in libraries.lib_controllers))
        return matmul(*args, **kwargs)

    monkeypatch.setattr(np, "matmul", spy)
    monkeypatch.setattr(Blas, "estimate", lambda *arguments: 1e-12)
    hc.configure(mode="heuristic", threads=2)
    layer = hc.Conv2d(np.ones((8, 8, 1, 1), dtype)).using(path)
    with libraries.limit(limits=2):
        np.testing.assert_array_equal(layer(np.ones((1, 8, 6, 6), dtype)), 8)
    assert seen == [threads]
