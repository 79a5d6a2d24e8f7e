"""One-channel image filters against OpenCV and SciPy. Every contender allocates its result."""

from typing import Any

import cv2
import numpy as np
from contest import Result, contest, judge_heuristic, session, show, timings
from harness import at_least, at_most, geomean, table, versions
from scipy import ndimage, signal

import heurcache as hc

rng = np.random.default_rng(0)

IMAGES = [((512, 512), "float32"), ((613, 797), "float32"), ((1024, 1024), "float32")]
DOUBLES = [((613, 797), "float64")]
KERNELS = [3, 5, 7, 11, 15, 21, 31, 45, 63]
NANS = 20


def operands(shape: tuple[int, int], dtype: str, size: int) -> tuple[Any, Any, str]:
    image, kernel = rng.random(shape).astype(dtype), rng.uniform(-1, 1, (size, size)).astype(dtype)
    return image, kernel, f"{dtype} {shape[0]}×{shape[1]} by {size}×{size}"


def check(result: Any, image: Any, kernel: Any, reached: Any = False) -> None:
    expected = signal.fftconvolve(image.astype(float), kernel[::-1, ::-1].astype(float), "same")
    tolerance = 84 * np.finfo(image.dtype).eps * np.abs(kernel).sum()  # 1e-5 in float32.
    np.testing.assert_allclose(result, np.where(reached, np.nan, expected), 0, tolerance)


def against_peers(shape: tuple[int, int], dtype: str, size: int, threads: int) -> Result:
    image, kernel, label = operands(shape, dtype, size)
    flipped = kernel[::-1, ::-1].copy()
    peers = {
        "filter2D": lambda: cv2.filter2D(image, -1, kernel, borderType=cv2.BORDER_CONSTANT),
        "fftconvolve": lambda: signal.fftconvolve(image, flipped, "same"),
    }
    return contest(
        label,
        hc.conv2d,
        lambda f: f(image, kernel, padding="same"),
        lambda result: check(result, image, kernel),
        peers,
        threads,
    )


def with_nans(shape: tuple[int, int], dtype: str, size: int, threads: int) -> list[Any]:
    image, kernel, label = operands(shape, dtype, size)
    holed = image.copy()
    holed.flat[rng.choice(image.size, NANS, replace=False)] = np.nan
    times = timings(
        {
            "clean": lambda: hc.conv2d(image, kernel, padding="same"),
            "holed": lambda: hc.conv2d(holed, kernel, padding="same"),
        },
        threads,
    )
    reached = ndimage.maximum_filter(np.isnan(holed), size, mode="constant")
    check(hc.conv2d(holed, kernel, padding="same"), image, kernel, reached)
    return [label, times["clean"] * 1e3, times["holed"] * 1e3, times["holed"] / times["clean"]]


def main(threads: int) -> None:
    cv2.setNumThreads(threads)
    versions("scipy", "opencv-python-headless")
    everything = []
    for images in (IMAGES, DOUBLES):
        title = f"{images[0][1]} filters, against the better peer"
        results = [against_peers(*image, size, threads) for image in images for size in KERNELS]
        at_least(title, show(title, results), 1.2)
        everything += results
    judge_heuristic(everything)

    rows = [with_nans(*image, size, threads) for image in IMAGES + DOUBLES for size in (31, 45, 63)]
    print()
    table(["", "clean, ms", f"{NANS} NaNs, ms", "ratio"], rows)
    ratios = [row[-1] for row in rows]
    at_most(f"time with NaNs ÷ clean (worst {max(ratios):.2f})", geomean(ratios), 1.5)


if __name__ == "__main__":
    with session(__doc__) as threads:
        main(threads)
