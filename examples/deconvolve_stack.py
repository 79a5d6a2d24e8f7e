"""Sharpens a blurred 3-D stack by Richardson-Lucy deconvolution, with SciPy and with heurcache.

    python examples/deconvolve_stack.py [STACK.npy PSF.npy] [--iterations N] [--save RESULT.npy]

Without files it simulates a microscope's view of fluorescent beads. The two runs share all their
code, and differ only in the module that `fftconvolve` comes from.
"""

import argparse
import time
from collections.abc import Callable

import numpy as np
import scipy.signal
from numpy.typing import NDArray

import heurcache.signal

Stack = NDArray[np.float32]


def richardson_lucy(stack: Stack, psf: Stack, iterations: int, convolve: Callable) -> Stack:
    """Return the estimate whose blurred counts are likeliest to have given `stack`."""
    mirrored = np.flip(psf)
    # Near the edges, part of each point's light falls outside the stack.
    captured = convolve(np.ones_like(stack), mirrored, "same")
    estimate = np.full_like(stack, stack.mean())
    for _ in range(iterations):
        blurred = np.maximum(convolve(estimate, psf, "same"), 1e-6)
        estimate *= convolve(stack / blurred, mirrored, "same") / captured
    return estimate


def simulate() -> tuple[Stack, Stack]:
    """Return photon counts of beads on a dim background, and the point-spread function (PSF)."""
    random = np.random.default_rng(0)
    z, y, x = np.ogrid[-10:11, -7:8, -7:8]
    variance = 1.5 + 0.12 * z**2  # The beam widens away from the focal plane.
    psf = np.exp(-(x**2 + y**2) / (2 * variance) - z**2 / 32) / variance
    psf = (psf / psf.sum()).astype(np.float32)
    scene = np.full((40, 128, 128), 5, np.float32)
    scene.flat[random.choice(scene.size, 60)] = 2e4
    counts = random.poisson(heurcache.signal.fftconvolve(scene, psf, "same"))
    return counts.astype(np.float32), psf


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("files", nargs="*", help="a stack and its PSF, as .npy files")
    parser.add_argument("--iterations", type=int, default=20)
    parser.add_argument("--save", help="where to write the result")
    options = parser.parse_args()
    if len(options.files) not in (0, 2):
        parser.error("name both a stack and a PSF, or neither")
    stack, psf = [np.load(path).astype(np.float32) for path in options.files] or simulate()
    psf /= psf.sum()

    print(f"A stack of {stack.shape}, a PSF of {psf.shape}, a peak of {stack.max():.0f}")
    for module in scipy.signal, heurcache.signal:
        start = time.perf_counter()
        result = richardson_lucy(stack, psf, options.iterations, module.fftconvolve)
        seconds = time.perf_counter() - start
        print(f"{module.__name__:16} {seconds:6.2f} s, and a peak of {result.max():.0f}")
    if options.save:
        np.save(options.save, result)


if __name__ == "__main__":
    main()
