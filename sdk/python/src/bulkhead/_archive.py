"""Folders as gzipped tars. One that comes from a sandbox is hostile."""

from __future__ import annotations

import os
import tarfile
from os import PathLike
from typing import IO

from ._models import BulkheadError

MAX_BYTES = 8 << 30
# Each entry counts as a block of a disk, so that empty ones are bounded too.
_ENTRY_BYTES = 4096


def check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise BulkheadError(f"The folder holds more than {max_bytes} bytes. Raise max_bytes to take it.", "too_large")


def pack(folder: str | PathLike[str], into: IO[bytes]) -> None:
    with tarfile.open(fileobj=into, mode="w:gz", compresslevel=1) as packed:
        for name in sorted(os.listdir(folder)):
            packed.add(os.path.join(folder, name), name)
    into.seek(0)


def unpack(source: IO[bytes], folder: str | PathLike[str], max_bytes: int) -> list[str]:
    skipped: list[str] = []
    size = 0

    def inside(member: tarfile.TarInfo, path: str) -> tarfile.TarInfo | None:
        nonlocal size
        size += member.size + _ENTRY_BYTES
        check_size(size, max_bytes)
        try:
            return tarfile.data_filter(member, path)
        except tarfile.FilterError:
            skipped.append(member.name)
            return None

    source.seek(0)
    os.makedirs(folder, exist_ok=True)
    with tarfile.open(fileobj=source, mode="r:gz") as packed:
        packed.extractall(folder, filter=inside)
    return skipped
