"""Blocking. It is generated from _async/files.py by `make generate`: edit that."""

from __future__ import annotations

import builtins
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from typing import IO

import httpx

from .. import _archive as archive
from .. import _calls as calls
from .._models import File, FileChange
from .connection import Connection, events


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    while chunk := file.read(calls.CHUNK_BYTES):
        yield chunk


def _changes(response: httpx.Response) -> Iterator[FileChange]:
    for event in events(response):
        if "done" in event:
            return
        yield FileChange(event["type"], event["path"])
    raise calls.cut_short("the watch")


class Filesystem:
    """A sandbox's files. A path is absolute, or relative to /workspace."""

    def __init__(self, connection: Connection, sandbox_id: str) -> None:
        self._connection, self._id = connection, sandbox_id

    def write(self, path: str, content: str | bytes | IO[bytes] | Iterable[bytes], *, mode: int | None = None) -> None:
        """Replace a file whole or not at all, and make its folders."""
        body = _chunks(content) if hasattr(content, "read") else content  # type: ignore[arg-type]
        self._connection.run(calls.write_file(self._id, path, body, mode))

    def stream(self, path: str) -> Iterator[bytes]:
        """Yield a file's content as it arrives."""
        with self._connection.open(calls.read_file(self._id, path)) as response:
            yield from response.iter_bytes()

    def read_bytes(self, path: str) -> bytes:
        """Return a file's content."""
        return b"".join([chunk for chunk in self.stream(path)])

    def read(self, path: str, encoding: str = "utf-8") -> str:
        """Return a file's content as text."""
        content = self.read_bytes(path)
        return content.decode(encoding)

    def list(self, path: str = ".") -> builtins.list[File]:
        """Return a folder's entries, by name."""
        return self._connection.run(calls.list_files(self._id, path))

    def delete(self, path: str) -> None:
        """Remove a file, or a folder and all that is in it."""
        self._connection.run(calls.delete_file(self._id, path))

    def upload(self, local: str | PathLike[str], path: str = ".") -> None:
        """Add what a folder of this computer holds to one of the sandbox's."""
        with tempfile.TemporaryFile() as packed:
            archive.pack(local, packed)
            self._connection.run(calls.write_folder(self._id, path, _chunks(packed)))

    def download(
        self, path: str, local: str | PathLike[str], *, max_bytes: int = archive.MAX_BYTES
    ) -> builtins.list[str]:
        """Add what a folder holds to one of this computer's. Return the names left out for leading outside it."""
        with tempfile.TemporaryFile() as packed:
            with self._connection.open(calls.read_folder(self._id, path)) as response:
                for chunk in response.iter_bytes():
                    packed.write(chunk)
                    archive.check_size(packed.tell(), max_bytes)
            return archive.unpack(packed, local, max_bytes)

    @contextmanager
    def watch(
        self, path: str = ".", *, recursive: bool = True, wait_seconds: float | None = None
    ) -> Iterator[Iterator[FileChange]]:
        """Give the changes in a folder from the start of the block on."""
        with self._connection.open(calls.watch(self._id, path, recursive, wait_seconds)) as response:
            yield _changes(response)
