"""From a template in the shipped sources to a cubin, through a cache on disk."""

from __future__ import annotations

import ctypes
import hashlib
import os
import re
import subprocess
import tempfile
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ...model.errors import DeviceError, warn
from . import driver, toolkit

SOURCES = Path(__file__).with_name("kernels")
ADVICE = "install the CUDA toolkit, or NVRTC alone with `pip install nvidia-cuda-nvrtc`"

_OPTIONS = ("--std=c++17",)
_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)
_DIGEST_BYTES = hashlib.sha256().digest_size


class Instance(NamedTuple):
    """A kernel: the function template of `<template>.cu`, with its arguments."""

    template: str
    arguments: str
    threads: int
    # The most dynamic shared memory that it is launched with, where that needs asking for.
    shared_bytes: int = 0
    # Blocks that must fit on a multiprocessor, which bounds each thread's registers.
    blocks: int = 1

    @property
    def call(self) -> str:
        return f"{self.template}<{self.arguments}>"

    @property
    def name(self) -> str:
        """The symbol, which profilers show."""
        return re.sub(r"\W+", "_", f"heurcache_{self.call}").rstrip("_")

    @property
    def entry(self) -> str:
        return (
            f'extern "C" __global__ void __launch_bounds__({self.threads}, {self.blocks})\n'
            f"{self.name}(const Buffers buffers, const Work work) "
            f"{{ {self.call}(buffers, work); }}\n"
        )


@cache
def template_source(template: str) -> str:
    """Return a template's file with its headers written in, so that the text is all there is."""
    seen = set()

    def expand(name: str) -> str:
        if name in seen:
            return ""
        seen.add(name)
        text = (SOURCES / name).read_text(encoding="utf-8").replace("#pragma once\n", "")
        return _INCLUDE.sub(lambda include: expand(include[1]), text)

    return expand(f"{template}.cu")


class Compiler(ABC):
    name: str
    release: str
    # Changes whenever its output might.
    build: str

    @abstractmethod
    def compile(self, source: str, architecture: str) -> bytes:
        """Return a cubin, or raise a DeviceError with the compiler's messages."""


class Nvcc(Compiler):
    name = "nvcc"

    def __init__(self, path: str) -> None:
        self._path = path
        self.build = subprocess.check_output([path, "--version"], text=True, errors="replace")
        release = re.search(r"release (\d+\.\d+)", self.build)
        self.release = release[1] if release else "unknown"

    def compile(self, source: str, architecture: str) -> bytes:
        pycuda = driver.pycuda()
        from pycuda.compiler import compile

        try:
            # PyCUDA's own cache runs nvcc even on a hit, and does not write atomically.
            cubin: bytes = compile(
                source,
                self._path,
                list(_OPTIONS),
                no_extern_c=True,
                arch=architecture,
                cache_dir=False,
            )
        except (pycuda.CompileError, OSError) as error:
            raise DeviceError(str(error)) from None
        return cubin


class Nvrtc(Compiler):
    name = "NVRTC"

    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library
        major, minor = ctypes.c_int(), ctypes.c_int()
        library.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
        self.release = f"{major.value}.{minor.value}"
        self.build = f"{self.name} {self.release}"

    def compile(self, source: str, architecture: str) -> bytes:
        library, program = self._library, ctypes.c_void_p()
        # Unlike nvcc, NVRTC takes a generic lambda in device code for a host function.
        own = f"--gpu-architecture={architecture}", "--device-as-default-execution-space"
        words = [word.encode() for word in (*_OPTIONS, *own)]
        options = (ctypes.c_char_p * len(words))(*words)
        if library.nvrtcCreateProgram(ctypes.byref(program), source.encode(), None, 0, None, None):
            raise DeviceError("nvrtcCreateProgram failed")
        try:
            if library.nvrtcCompileProgram(program, len(options), options):
                log = self._output(program, "ProgramLog")
                raise DeviceError(log.rstrip(b"\0").decode(errors="replace"))
            return self._output(program, "CUBIN")
        finally:
            library.nvrtcDestroyProgram(ctypes.byref(program))

    def _output(self, program: ctypes.c_void_p, what: str) -> bytes:
        size = ctypes.c_size_t()
        self._library[f"nvrtcGet{what}Size"](program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        if self._library[f"nvrtcGet{what}"](program, buffer):
            raise DeviceError(f"nvrtcGet{what} failed")
        return buffer.raw


def find(newest_major: int) -> list[Compiler]:
    """Return the compilers that are installed, the preferred one first."""
    found: list[Compiler] = []
    if path := toolkit.find_program("nvcc"):
        with suppress(OSError, subprocess.CalledProcessError):
            found.append(Nvcc(path))
    if library := toolkit.load_library("nvrtc", newest_major):
        found.append(Nvrtc(library))
    return found


@cache
def available() -> list[Compiler]:
    return find(driver.load().version[0])


def cubin(compiler: Compiler, instance: Instance, architecture: str) -> bytes:
    """Return an instance's cubin, from the cache if it is there."""
    source = template_source(instance.template) + instance.entry
    key = repr((source, architecture, compiler.build, _OPTIONS))
    path = cache_folder() / f"{hashlib.sha256(key.encode()).hexdigest()}.cubin"
    with suppress(OSError):
        # The driver is not told an image's length, so a damaged one could crash it.
        stored = path.read_bytes()
        image, digest = stored[:-_DIGEST_BYTES], stored[-_DIGEST_BYTES:]
        if hashlib.sha256(image).digest() == digest:
            return image
    image = compiler.compile(source, architecture)
    try:
        _write_atomically(path, image + hashlib.sha256(image).digest())
    except OSError as error:
        _warn_once(path.parent, error.strerror)
    return image


def cache_folder() -> Path:
    import platformdirs

    return Path(platformdirs.user_cache_dir("heurcache"), "cubins")


def _write_atomically(path: Path, content: bytes) -> None:
    if not path.is_absolute():
        raise OSError(0, "there is no home folder")
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, partial = tempfile.mkstemp(dir=path.parent, suffix=".partial")
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
        os.replace(partial, path)
    finally:
        Path(partial).unlink(missing_ok=True)


@cache
def _warn_once(folder: Path, reason: str) -> None:
    warn(f"cannot keep compiled kernels in {folder} ({reason}); each process will compile its own")
