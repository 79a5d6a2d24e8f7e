"""Where the SQLite file lies."""

import os
import platform
import re

from .. import host
from .base import StoreError

_MOUNTS = "/proc/self/mounts"
_NETWORK = re.compile(
    r"nfs\d?|cifs|smb\w*|lustre|gpfs|beegfs|ceph|afs|9p|panfs|wekafs"
    r"|fuse\.(sshfs|glusterfs|ceph-fuse|gcsfuse|s3fs|juicefs)"
)


def default_path() -> str:
    import platformdirs

    folder = platformdirs.user_cache_dir("heurcache", appauthor=False)
    if not os.path.isabs(folder):
        raise StoreError("there is no home folder; set HEURCACHE_STORE to a file path")
    return os.path.join(folder, "store.sqlite")


def for_this_host(path: str) -> str:
    """Give each host its own file on a network file system, whose locks cannot be trusted."""
    folder = os.path.realpath(os.path.dirname(path)) + "/"
    longest, kind = "", ""
    for line in host.read(_MOUNTS).splitlines():
        _, point, file_system = line.split()[:3]
        point = point.replace("\\040", " ").rstrip("/") + "/"
        if folder.startswith(point) and len(point) >= len(longest):
            longest, kind = point, file_system
    if not _NETWORK.fullmatch(kind):
        return path
    stem, suffix = os.path.splitext(path)
    return f"{stem}.{platform.node()}{suffix}"
