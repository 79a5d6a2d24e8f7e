"""1-D convolution that picks among NumPy's direct method and SciPy's FFT and overlap-add.

Run it to see the winner change with the sizes. It needs SciPy.
"""

import numpy as np
import scipy.signal
from numpy.typing import NDArray

import heurcache as hc

Array = NDArray[np.floating]


@hc.operator(name="examples.convolve")
def convolve(signal: Array, taps: Array) -> Array:
    """Return the full convolution of two 1-D arrays."""
    return np.convolve(signal, taps)


def finite(result: Array) -> Array:
    """A transform spreads one NaN or Inf over a whole block, so leave such inputs to others."""
    if not np.isfinite(result).all():
        raise hc.Decline("the values are not all finite")
    return result


def same_type(signal: hc.TensorSpec, taps: hc.TensorSpec) -> bool:
    return signal.dtype == taps.dtype and signal.ndim == taps.ndim == 1


@convolve.algorithm(dtypes=[np.float32, np.float64], when=same_type)
@np.errstate(all="ignore")
def fft(signal: Array, taps: Array) -> Array:
    return finite(scipy.signal.fftconvolve(signal, taps))


@convolve.algorithm(dtypes=[np.float32, np.float64], when=same_type)
@np.errstate(all="ignore")
def overlap_add(signal: Array, taps: Array) -> Array:
    return finite(scipy.signal.oaconvolve(signal, taps))


def main() -> None:
    rng = np.random.default_rng(0)
    for length, width in [(1_000, 5), (3_000, 1_023), (300_000, 7), (300_000, 1_023)]:
        signal, taps = rng.standard_normal(length), rng.standard_normal(width)
        print(convolve.tune(signal, taps), end="\n\n")
    guess = convolve.explain(rng.standard_normal(500_000), rng.standard_normal(900))
    print(f"For a size that was never measured: {guess.chosen} ({guess.origin})")


if __name__ == "__main__":
    main()
