"""`linear_filter` against the fastest call of OpenCV, SciPy and astropy, and the drop-ins on small
arrays against SciPy. Every contender allocates its result. `--only` selects rows by label."""

import argparse
import re
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import cv2
import harness
import numpy as np
from astropy import convolution
from contest import timings
from harness import at_least, at_most, geomean, interleaved, table, versions
from scipy import fft, ndimage, signal

import heurcache as hc

rng = np.random.default_rng(0)

REFLECT = {"borderType": cv2.BORDER_REFLECT}
SHARPEN = np.array([[0, -1, 0], [-1, 5, -1], [0, -1, 0]], np.float32)
# A peer this many times slower than the best in one call is not timed further.
HOPELESS = 2.5


class Case(NamedTuple):
    """The first of `peers` gives the result to check against."""

    label: str
    ours: Callable[[], Any]
    peers: Mapping[str, Callable[[], Any]]


def bell(sigma: float) -> Any:
    weights = signal.windows.gaussian(2 * int(4 * sigma + 0.5) + 1, sigma)
    return weights / weights.sum()


def psf(*shape: int) -> Any:
    """A Moffat profile, which is not separable."""
    offsets = np.ix_(*(np.linspace(-3, 3, size) for size in shape))
    weights = (1 + sum(offset**2 for offset in offsets)) ** -2.5
    return (weights / weights.sum()).astype(np.float32)


def images() -> Iterator[Case]:
    colour = rng.integers(0, 256, (1000, 1100, 3), np.uint8)
    grey = rng.integers(0, 65536, (1000, 1100), np.uint16)
    for x in colour, grey, rng.random((1000, 1100), np.float32):
        ours = partial(hc.linear_filter, x, axes=(0, 1))
        for sigma in 1, 2, 5, 10:
            k = bell(sigma)
            peers = {
                "sepFilter2D": partial(cv2.sepFilter2D, x, -1, k, k, **REFLECT),
                "GaussianBlur": partial(cv2.GaussianBlur, x, (len(k),) * 2, sigma, **REFLECT),
                "filter2D": partial(cv2.filter2D, x, -1, np.outer(k, k), **REFLECT),
            }
            yield Case(f"{x.dtype} Gaussian {sigma}", partial(ours, (k, k)), peers)
        for size in 3, 5, 15, 51:
            k = np.full(size, 1 / size)
            peers = {"blur": partial(cv2.blur, x, (size, size), **REFLECT)}
            yield Case(f"{x.dtype} box {size}", partial(ours, (k, k)), peers)
        dtype, depth = (np.int16, cv2.CV_16S) if x is colour else (np.float32, cv2.CV_32F)
        peers = {"Sobel": partial(cv2.Sobel, x, depth, 1, 0, **REFLECT)}
        sobel = np.array([1, 2, 1]), np.array([-1, 0, 1])
        yield Case(f"{x.dtype} Sobel", partial(ours, sobel, out_dtype=dtype), peers)
        peers = {"filter2D": partial(cv2.filter2D, x, -1, SHARPEN, **REFLECT)}
        yield Case(f"{x.dtype} sharpening", partial(ours, SHARPEN), peers)


def volumes() -> Iterator[Case]:
    x = rng.random((64, 160, 200), np.float32)
    for sigma in 1, 3:
        peers = {"gaussian_filter": partial(ndimage.gaussian_filter, x, sigma)}
        yield Case(f"3-D Gaussian {sigma}", partial(hc.linear_filter, x, (bell(sigma),) * 3), peers)
    for shape in (5, 5, 5), (9, 15, 15), (31, 31, 31):
        k = psf(*shape)
        peers = {
            "fftconvolve": partial(signal.fftconvolve, x, k, "same"),
            "oaconvolve": partial(signal.oaconvolve, x, k, "same"),
        }
        yield Case(f"3-D PSF {shape}", partial(hc.linear_filter, x, k, border="constant"), peers)


def signals() -> Iterator[Case]:
    rows = rng.standard_normal((8, 250_000), np.float32)
    for x, axis in (rows, 1), (rows.T.copy(), 0), (rows.astype(float), 1):
        for taps in 15, 101, 501, 4001:
            k = signal.firwin(taps, 0.2).astype(x.dtype)
            matrix = np.expand_dims(k, 1 - axis)
            peers = {"oaconvolve": partial(signal.oaconvolve, x, matrix, "same", axis)}
            if taps < 200:
                zeros = {"borderType": cv2.BORDER_CONSTANT}
                peers["filter2D"] = partial(cv2.filter2D, x, -1, matrix, **zeros)
                peers["convolve1d"] = partial(ndimage.convolve1d, x, k, axis, mode="constant")
            ours = partial(hc.linear_filter, x, k, axes=axis, border="constant")
            yield Case(f"FIR {x.dtype} {x.shape} by {taps}", ours, peers)


def holes() -> Iterator[Case]:
    x = rng.random((1000, 1100), np.float32)
    x[rng.random(x.shape) < 0.01] = x[300:308, 400:460] = np.nan
    for size in 11, 41:
        k = psf(size, size)

        def by_opencv(k: Any = k) -> Any:
            missing = np.isnan(x)
            total = cv2.filter2D(np.where(missing, 0, x), -1, k, borderType=cv2.BORDER_CONSTANT)
            lost = cv2.filter2D(missing.astype(np.float32), -1, k, borderType=cv2.BORDER_CONSTANT)
            return total / (1 - lost)

        peers = {"convolve_fft": partial(convolution.convolve_fft, x, k), "filter2D": by_opencv}
        ours = partial(hc.linear_filter, x, k, border="constant", nan="interpolate")
        yield Case(f"PSF {size} with NaNs", ours, peers)


def contest(case: Case, threads: int) -> list[Any]:
    found, seconds = case.ours(), {}
    for name, peer in case.peers.items():
        start = harness.clock()
        expected = peer()
        seconds[name] = harness.clock() - start
        if len(seconds) == 1:
            tolerance = 1 if found.dtype.kind in "iu" else 1e-4 * np.abs(expected).max()
            np.testing.assert_allclose(
                found * 1.0, expected * 1.0, 0, tolerance, err_msg=case.label
            )
    allowed = HOPELESS * min(seconds.values()) + 0.005
    peers = {name: peer for name, peer in case.peers.items() if seconds[name] < allowed}
    if allowed > 0.1:
        times = interleaved({"ours": case.ours, **peers}, rounds=3, pause=0.02 * (threads > 1))
    else:
        times = timings({"ours": case.ours, **peers}, threads)
    best = min(peers, key=times.__getitem__)
    return [case.label, times["ours"] * 1e3, best, times[best] * 1e3, times[best] / times["ours"]]


def small_calls() -> Iterator[tuple[str, str, tuple[Any, ...], dict[str, Any]]]:
    for side in 10, 100:
        for dtype in np.float64, np.uint8:
            line, image = (rng.integers(0, 99, s).astype(dtype) for s in (side**2, (side, side)))
            vector, matrix = (rng.integers(1, 5, s).astype(dtype) for s in (5, (3, 3)))
            for name in "convolve", "correlate", "fftconvolve", "oaconvolve":
                yield "signal", name, (line, vector), {}
                yield "signal", name, (image, matrix), {}
            for taps in 5, side**2 // 4:
                yield "signal", "convolve", (line, line[:taps]), {"method": "direct"}
            yield "signal", "convolve", (line, line), {}
            for name in "convolve2d", "correlate2d":
                yield "signal", name, (image, matrix), {"mode": "same"}
            for name in "convolve", "correlate":
                yield "ndimage", name, (image, matrix), {}
                yield "ndimage", f"{name}1d", (line, vector), {}
            for name in "gaussian_filter", "uniform_filter":
                yield "ndimage", name, (image, 3), {}
                yield "ndimage", f"{name}1d", (line, 3), {}
            for name in "sobel", "prewitt", "laplace":
                yield "ndimage", name, (image,), {}
            for name in "gaussian_laplace", "gaussian_gradient_magnitude":
                yield "ndimage", name, (image, 1.5), {}


def drop_ins(wanted: Callable[[str], Any]) -> None:
    rows = []
    for module, name, arguments, options in small_calls():
        shapes = [np.shape(argument) for argument in arguments]
        label = f"small {module}.{name} {arguments[0].dtype} {shapes} {options or ''}"
        if wanted(label):
            homes = {
                "ours": getattr(hc, module),
                "scipy": signal if module == "signal" else ndimage,
            }
            calls = {k: partial(getattr(m, name), *arguments, **options) for k, m in homes.items()}
            times = interleaved(calls, rounds=7, burst=0.001)
            rows.append([label, *(t * 1e6 for t in times.values()), times["scipy"] / times["ours"]])
    if rows:
        print()
        table(["", "µs", "SciPy", "speed-up"], rows)
        ratios = [row[-1] for row in rows]
        at_least(f"drop-ins on small arrays, worst (mean {geomean(ratios):.2f})", min(ratios), 1)


def scaling(wanted: Callable[[str], Any]) -> None:
    small, large = (rng.random((n, 200, 200), np.float32) for n in (40, 400))
    for name, kernel in ("Gaussian", (bell(2),) * 3), ("PSF", psf(15, 15, 15)):
        if wanted(label := f"ten times the voxels, {name}"):
            calls = {x.size: partial(hc.linear_filter, x, kernel) for x in (small, large)}
            times = interleaved(calls, rounds=3)
            at_most(label, times[large.size] / times[small.size], 12)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1, help="the bars are for 1")
    parser.add_argument("--only", default="", help="a regular expression")
    parser.add_argument("--mode", default="tune", choices=["tune", "heuristic"])
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    options = parser.parse_args()
    if options.cpu_time:
        harness.clock = time.thread_time
    wanted, threads = re.compile(options.only).search, options.threads
    hc.configure(store="none", threads=threads, mode=options.mode, max_searches=1000)
    cv2.setNumThreads(threads)
    versions("scipy", "opencv-python-headless", "astropy")
    cases = (case for group in (images, volumes, signals, holes) for case in group())
    with fft.set_workers(threads):
        rows = [contest(case, threads) for case in cases if wanted(case.label)]
    if rows:
        table(["", "ms", "fastest peer", "ms", "speed-up"], rows)
        at_least("linear_filter against the fastest peer", geomean(row[-1] for row in rows), 2)
        at_least("the worst of those", min(row[-1] for row in rows), 0.9)
    drop_ins(wanted)
    scaling(wanted)


if __name__ == "__main__":
    main()
