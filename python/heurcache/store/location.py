"""Where a store is, and how to name it without showing a password."""

import os
import platform
import re
from urllib.parse import parse_qsl, unquote, urlsplit

from ..model import machine
from .base import StoreError

_MOUNTS = "/proc/self/mounts"
_NETWORK = re.compile(
    r"nfs\d?|cifs|smb\w*|lustre|gpfs|beegfs|ceph|afs|9p|panfs|wekafs"
    r"|fuse\.(sshfs|glusterfs|ceph-fuse|gcsfuse|s3fs|juicefs)"
)

# Strict, because with a bare / ? or # in it, part of a password would be taken for the host.
_URL = re.compile(
    r"(?P<scheme>rediss?://)([^/?#]*@)?"
    r"(?P<server>([\w.-]+|\[[\w:.%]+\])(:\d{1,5})?(/\d*)?)(\?[^@#]*)?"
)


def label_of(location: str | None) -> str:
    """Return a `store` setting as messages and reports may show it."""
    if location is None or "://" not in location:
        return location or "in the cache folder"
    match = _URL.fullmatch(location)
    return match["scheme"] + match["server"] if match else "redis://..."


def check_url(url: str) -> None:
    if not _URL.fullmatch(url):
        raise StoreError(
            "its URL is malformed; expected redis://[[user]:password@]host[:port][/database], with"
            " any / ? # or @ in the password written as %2F %3F %23 or %40"
        )


def without_passwords(message: str, url: str) -> str:
    try:
        parts = urlsplit(url)
    except ValueError:
        return "its URL is malformed; write any [ or ] in the password as %5B or %5D"
    # People also write redis://password@host, which makes the password a user's name.
    given = parts.password or parts.username or ""
    options = [value for name, value in parse_qsl(parts.query) if "pass" in name]
    for secret in sorted({given, unquote(given), *options} - {""}, key=len, reverse=True):
        message = message.replace(secret, "***")
    return message


def default_path() -> str:
    import platformdirs

    try:
        folder = platformdirs.user_cache_dir("heurcache", appauthor=False)
    except RuntimeError:
        folder = ""
    if not os.path.isabs(folder):
        raise StoreError("there is no home folder; set HEURCACHE_STORE to a file path")
    return os.path.join(folder, "store.sqlite")


def for_this_host(path: str) -> str:
    """Give each host its own file on a network file system, whose locks cannot be trusted."""
    folder = os.path.dirname(os.path.realpath(path)) + "/"
    longest, kind = "", ""
    for line in machine.read(_MOUNTS).splitlines():
        _, point, file_system = line.split()[:3]
        point = point.replace("\\040", " ").rstrip("/") + "/"
        if folder.startswith(point) and len(point) >= len(longest):
            longest, kind = point, file_system
    if not _NETWORK.fullmatch(kind):
        return path
    stem, suffix = os.path.splitext(path)
    mark = f".{platform.node()}"
    return path if stem.endswith(mark) or path.endswith(mark) else stem + mark + suffix
