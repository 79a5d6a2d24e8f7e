"""Blurs an image that has missing pixels, and filters it with a point-spread function (PSF).

    python examples/filter_image.py [IMAGE.npy] [--save RESULTS.npz]

Without a file it takes the depth (disparity) map of the Middlebury 2014 "Motorcycle" scene, which
scikit-image ships. The scanner left holes in it wherever it could not see a surface.
"""

import argparse
import time

import numpy as np
from numpy.typing import NDArray

import heurcache as hc

Image = NDArray[np.float32]


def load(path: str | None) -> Image:
    """Return a 2-D image, with NaN for each missing pixel."""
    if path:
        image = np.load(path)
    else:
        try:
            from skimage import data
        except ImportError:
            raise SystemExit("Name a .npy file, or install scikit-image for its sample.") from None
        image = data.stereo_motorcycle()[2]
    if image.ndim != 2:
        raise SystemExit(f"{path} has the shape {image.shape}; it must be a 2-D image.")
    return np.where(np.isfinite(image), image, np.nan).astype(np.float32)


def radii(size: int) -> NDArray[np.float64]:
    y, x = np.indices((size, size)) - size // 2
    return np.hypot(y, x)


def gaussian(size: int, sigma: float) -> Image:
    kernel = np.exp(-0.5 * (radii(size) / sigma) ** 2)
    return (kernel / kernel.sum()).astype(np.float32)


def moffat(size: int, width: float) -> Image:
    """A PSF with a sharp core and wide wings, which no pair of 1-D filters can make."""
    kernel = (1 + (radii(size) / width) ** 2) ** -2.5
    return (kernel / kernel.sum()).astype(np.float32)


def convolve(image: Image, kernel: Image) -> Image:
    """A result is NaN exactly where its window holds one, whichever algorithm runs."""
    return hc.conv2d(image, kernel, padding="same", flip=True)


def convolve_known(image: Image, kernel: Image) -> Image:
    """Average over the known pixels alone, which fills the holes."""
    known = ~np.isnan(image)
    # A 2-D kernel filters each channel by itself, so one call serves both.
    total, weight = convolve(np.stack([np.where(known, image, 0), known]), kernel)
    return np.divide(total, weight, out=np.full_like(total, np.nan), where=weight > 1e-4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("image", nargs="?", help="a 2-D array in a .npy file")
    parser.add_argument("--save", metavar="RESULTS.npz", help="where to write the filtered images")
    arguments = parser.parse_args()
    image = load(arguments.image)
    print(f"{image.shape[0]}×{image.shape[1]} pixels, {np.isnan(image).mean():.1%} missing")

    results = {}
    for name, kernel in (("blur", gaussian(5, 1.0)), ("psf", moffat(41, 4.0))):
        report = hc.conv2d.tune(image, kernel, padding="same", flip=True)
        start = time.perf_counter()
        results[name] = convolve(image, kernel)
        seconds = time.perf_counter() - start
        results[f"{name}_filled"] = filled = convolve_known(image, kernel)
        print(
            f"{name}, {len(kernel)}×{len(kernel)}: {report.children[0].chosen} in "
            f"{seconds * 1e3:.2f} ms; NaNs reach {np.isnan(results[name]).mean():.1%} of it, "
            f"and {np.isnan(filled).mean():.1%} when only known pixels count"
        )
    if arguments.save:
        np.savez(arguments.save, **results)


if __name__ == "__main__":
    main()
