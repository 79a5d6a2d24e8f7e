"""The real compilers take every kernel, for both architectures, and keep it in registers."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from cuda_support.instances import by_template
from heurcache.backends.cuda import compiler
from heurcache.model.errors import DeviceError
from support import python

TEMPLATES = by_template()
NVCC = Path(os.environ["CUDA_HOME"], "bin", "nvcc")


def nvcc(folder, instances, *options):
    source = compiler.template_source(instances[0].template)
    (folder / "all.cu").write_text(source + "".join(instance.entry for instance in instances))
    command = [NVCC, "--std=c++17", "--Werror=all-warnings", *options, "all.cu", "-o", "all.out"]
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return run.stderr


def test_every_source_file_is_covered():
    assert {path.stem for path in compiler.SOURCES.glob("*.cu")} == set(TEMPLATES)


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize("template", TEMPLATES)
def test_nvcc_compiles_without_spills(tmp_path, template, architecture):
    log = nvcc(tmp_path, TEMPLATES[template], "--cubin", "-arch", architecture, "-Xptxas", "-v")
    pattern = r"properties for (\w+)\s+(\d+) bytes stack frame, (\d+) bytes spill stores"
    frames = re.findall(pattern, log)
    assert {name for name, *_ in frames} >= {instance.name for instance in TEMPLATES[template]}
    assert [frame for frame in frames if frame[1:] != ("0", "0")] == []


@pytest.mark.parametrize("template", TEMPLATES)
def test_kernels_move_sixteen_bytes_at_a_time(tmp_path, template):
    half = min(TEMPLATES[template], key=lambda instance: "Half" not in instance.arguments)
    nvcc(tmp_path, [half], "--ptx", "-arch", "sm_80")
    ptx = (tmp_path / "all.out").read_text()
    wide = r"\.global(\.nc)?\.(v4\.[ubf]32|v2\.[ubf]64)"
    assert re.search("ld" + wide, ptx)
    assert re.search("st" + wide, ptx)


@pytest.fixture(scope="module")
def nvrtc():
    return next(found for found in compiler.find(13) if found.name == "NVRTC")


@pytest.mark.parametrize("template", TEMPLATES)
def test_nvrtc_compiles_without_headers(nvrtc, template):
    instances = TEMPLATES[template][::5]
    source = compiler.template_source(template) + "".join(each.entry for each in instances)
    cubin = nvrtc.compile(source, "sm_90")
    assert cubin.startswith(b"\x7fELF")
    assert all(instance.name.encode() in cubin for instance in instances)


def test_nvrtc_reports_the_compilers_message(nvrtc):
    with pytest.raises(DeviceError, match="no_such_name"):
        nvrtc.compile("__global__ void f() { no_such_name(); }", "sm_80")


def test_nvrtc_works_when_something_else_has_loaded_it_first():
    script = """
        import ctypes, pathlib, sys
        found = (p for d in sys.path for p in pathlib.Path(d).glob("nvidia/*/lib/libnvrtc.so.13"))
        ctypes.CDLL(str(next(found)))
        from heurcache.backends.cuda import compiler
        print(compiler.find(13)[-1].compile("__global__ void f() {}", "sm_80")[1:4].decode())
    """
    assert python(script) == "ELF"
