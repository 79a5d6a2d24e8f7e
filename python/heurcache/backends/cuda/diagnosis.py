"""Which parts of the CUDA back end are here, and how to get the others."""

from __future__ import annotations

from importlib import metadata
from importlib.util import find_spec

from ...model.errors import DeviceError
from . import compiler, cublas, driver

# Without a driver to say what it can run, any toolkit up to this version counts.
_NEWEST_MAJOR = 14

OLDEST_CAPABILITY = (8, 0)


def diagnose() -> dict[str, str]:
    """Return a line of text for each part. That of a part that is absent starts with "missing"."""
    report: dict[str, str] = {}
    try:
        loaded = driver.load()
    except DeviceError as error:
        loaded = None
        report["driver"] = f"missing: {error}"
    if loaded:
        report["driver"] = "CUDA {}.{}".format(*loaded.version)
        report |= {f"cuda:{ordinal}": _device(loaded, ordinal) for ordinal in range(loaded.count)}
    report["PyCUDA"] = _pycuda(can_import=bool(loaded))
    compilers = compiler.available() if loaded else compiler.find(_NEWEST_MAJOR)
    names = ", ".join(f"{found.name} {found.release}" for found in compilers)
    report["compiler"] = names or f"missing: {compiler.ADVICE}"
    if loaded:
        found = cublas.library()
        report["cuBLAS"] = cublas.version(found) if found else f"missing: {cublas.ADVICE}"
    return report


def _device(loaded: driver.Driver, ordinal: int) -> str:
    capability = loaded.capability(ordinal)
    note = "" if capability >= OLDEST_CAPABILITY else " (too old for all but the vendor's kernels)"
    return "{}, compute capability {}.{}{}".format(loaded.name(ordinal), *capability, note)


def _pycuda(can_import: bool) -> str:
    try:
        if not find_spec("pycuda"):
            return f"missing: {driver.PYCUDA_ADVICE}"
        if can_import:
            driver.pycuda()
        return metadata.version("pycuda")
    except (DeviceError, metadata.PackageNotFoundError) as error:
        return f"missing: {error}"
