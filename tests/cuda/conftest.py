"""This folder's tests need nothing of CUDA. Those below it run if HEURCACHE_TEST_CUDA is set.

compiled/  with the real nvcc and NVRTC
device/    on any device: the emulator, or a GPU through benchmarks/gpu.py
emulated/  on the emulator, with stand-ins for PyTorch and CuPy
"""

import os

import pytest

ENABLED = bool(os.environ.get("HEURCACHE_TEST_CUDA"))

collect_ignore = [] if ENABLED else ["compiled", "device", "emulated"]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _unskipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _unskipped((yield))


def _unskipped(report):
    if ENABLED and report.skipped:
        report.outcome = "failed"
        report.longrepr = f"CUDA tests may not be skipped: {report.longrepr}"
    return report
