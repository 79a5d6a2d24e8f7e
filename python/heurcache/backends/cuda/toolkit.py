"""Finding NVIDIA's programs and libraries, in a toolkit or in its Python packages."""

from __future__ import annotations

import ctypes
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_OLDEST_MAJOR = 12
_RTLD_DI_LINKMAP = 2


def _roots() -> Iterator[Path]:
    yield from (Path(root) for name in ("CUDA_HOME", "CUDA_PATH") if (root := os.environ.get(name)))
    for folder in filter(os.path.isabs, sys.path):
        yield from sorted(Path(folder).glob("nvidia/*"))
    yield Path("/usr/local/cuda")


def find_program(name: str) -> str | None:
    folders = [os.environ.get("PATH", os.defpath), *(str(root / "bin") for root in _roots())]
    return shutil.which(name, path=os.pathsep.join(folders))


def load_library(name: str, newest_major: int) -> ctypes.CDLL | None:
    """Load `lib<name>` of a CUDA version up to the driver's; best of all, one that is loaded."""
    files = [f"lib{name}.so.{major}" for major in range(newest_major, _OLDEST_MAJOR - 1, -1)]
    folders = [root / part for root in _roots() for part in ("lib64", "lib")]
    attempts = [(file, os.RTLD_NOLOAD) for file in files]
    attempts += [(str(path / file), os.RTLD_LOCAL) for file in files for path in (Path(), *folders)]
    for path, mode in attempts:
        with suppress(OSError):
            library = ctypes.CDLL(path, mode=mode)
            # NVRTC opens its companion by name, and their folder may be on no search path.
            for companion in _path_of(library).parent.glob(f"lib{name}-builtins.so.*"):
                ctypes.CDLL(str(companion))
            return library
    return None


def _path_of(library: ctypes.CDLL) -> Path:
    # A `link_map` starts with the library's address, and then its path.
    link_map = ctypes.POINTER(ctypes.c_char_p)()
    handle = ctypes.c_void_p(library._handle)
    ctypes.CDLL(None).dlinfo(handle, _RTLD_DI_LINKMAP, ctypes.byref(link_map))
    return Path(os.fsdecode(link_map[1]))
