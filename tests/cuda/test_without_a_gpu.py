"""What holds on every machine, with or without CUDA."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import heurcache as hc
from heurcache.backends.cuda import compiler, diagnose, driver, toolkit
from heurcache.model.errors import DeviceError
from heurcache.opkit.cuda import work

INSTANCE = compiler.Instance("transfer", "float", 128)


class Counting(compiler.Compiler):
    name, release, build = "counting", "1.0", "first"
    runs = 0

    def compile(self, source, architecture):
        self.runs += 1
        return f"{architecture} {source}".encode()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(compiler, "cache_folder", lambda: tmp_path / "cubins")
    return tmp_path / "cubins"


@pytest.fixture
def no_driver(monkeypatch):
    def absent(name, **_):
        raise OSError(f"{name}: cannot open shared object file")

    monkeypatch.setattr(driver, "load", driver.Driver)
    monkeypatch.setattr(driver.ctypes, "CDLL", absent)


def test_cuda_is_imported_only_when_it_is_needed():
    script = """
import sys, numpy as np, heurcache as hc
hc.matmul(np.ones((4, 4)), np.ones((4, 4)))
assert not [name for name in sys.modules if "cuda" in name]
assert "tensor_core" in hc.registry.to_json()
assert not {"pycuda", "torch", "cupy"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_asking_for_a_gpu_without_a_driver_says_so(no_driver):
    with hc.settings(device="cuda:7"), pytest.raises(hc.Error, match="no NVIDIA driver"):
        hc.matmul(np.ones((4, 4)), np.ones((4, 4)))


def test_the_diagnosis_says_how_to_get_what_is_missing(no_driver, monkeypatch):
    monkeypatch.setattr(toolkit, "find_program", lambda name: None)
    monkeypatch.setitem(sys.modules, "pycuda", None)
    report = diagnose()
    assert report["driver"].startswith("missing: no NVIDIA driver")
    assert "pip install pycuda" in report["PyCUDA"]
    assert "pip install nvidia-cuda-nvrtc" in report["compiler"]


def test_a_cubin_is_compiled_once_for_each_architecture_and_compiler(folder):
    tool = Counting()
    for architecture in ("sm_80", "sm_90", "sm_80"):
        assert compiler.cubin(tool, INSTANCE, architecture).startswith(architecture.encode())
    tool.build = "second"
    compiler.cubin(tool, INSTANCE, "sm_80")
    assert tool.runs == len(list(folder.iterdir())) == 3


def test_the_text_that_is_hashed_and_compiled_has_every_header_in_it(folder):
    source = compiler.cubin(Counting(), INSTANCE, "sm_80").decode()
    assert "#include" not in source
    assert source.count("struct Work {") == 1


@pytest.mark.parametrize("kept", [0, 100])
def test_a_truncated_cubin_is_compiled_again(folder, kept):
    tool = Counting()
    whole = compiler.cubin(tool, INSTANCE, "sm_80")
    [path] = folder.iterdir()
    path.write_bytes(path.read_bytes()[:kept])
    assert [compiler.cubin(tool, INSTANCE, "sm_80") for _ in range(2)] == [whole, whole]
    assert tool.runs == 2


def test_racing_writers_leave_one_whole_file(folder):
    with ThreadPoolExecutor(8) as pool:
        cubins = set(pool.map(lambda _: compiler.cubin(Counting(), INSTANCE, "sm_80"), range(32)))
    assert len(cubins) == len(list(folder.iterdir())) == 1


def test_a_cache_that_cannot_be_written_costs_one_warning(folder):
    folder.write_text("not a folder")
    with pytest.warns(UserWarning, match="cannot keep compiled kernels") as warnings:
        for architecture in ("sm_80", "sm_90"):
            assert compiler.cubin(Counting(), INSTANCE, architecture)
    assert len(warnings) == 1


def test_a_failed_compilation_is_not_cached(folder):
    class Failing(Counting):
        def compile(self, source, architecture):
            raise DeviceError("no")

    with pytest.raises(DeviceError):
        compiler.cubin(Failing(), INSTANCE, "sm_80")
    assert not folder.exists()


@pytest.mark.parametrize("value", [1, 2, 3, 7, 56, 641, 65535, 65537, 2**30 + 1, 2**31 - 1])
def test_division_by_multiplication_is_exact_below_two_to_the_31(value):
    _, multiplier, shift = work._divisor(value)
    last = (2**31 - 1) // value * value
    assert multiplier < 2**32
    for n in (0, value - 1, value, last - 1, last, 2**31 - 1):
        assert ((n * multiplier >> 32) + n) % 2**32 >> shift == n // value
