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
    for file in files:
        with suppress(OSError):
            return ctypes.CDLL(file, mode=os.RTLD_NOLOAD)
    for file in files:
        with suppress(OSError):
            return ctypes.CDLL(file)
        for folder in (root / part for root in _roots() for part in ("lib64", "lib")):
            if (folder / file).exists():
                with suppress(OSError):
                    # NVRTC opens its companion by name, and this folder is on no search path.
                    for companion in folder.glob(f"lib{name}-builtins.so.*"):
                        ctypes.CDLL(str(companion))
                    return ctypes.CDLL(str(folder / file))
    return None
