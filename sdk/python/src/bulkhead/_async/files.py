"""A sandbox's files and folders."""

from __future__ import annotations

import asyncio
import builtins
import tempfile
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import asynccontextmanager
from os import PathLike
from typing import IO

import httpx

from .. import _archive as archive
from .. import _calls as calls
from .._models import File, FileChange
from .connection import AsyncConnection, events


async def _chunks(file: IO[bytes]) -> AsyncIterator[bytes]:
    while chunk := file.read(calls.CHUNK_BYTES):
        yield chunk


async def _changes(response: httpx.Response) -> AsyncIterator[FileChange]:
    async for event in events(response):
        if "done" in event:
            return
        yield FileChange(event["type"], event["path"])
    raise calls.cut_short("the watch")


class AsyncFilesystem:
    """A sandbox's files. A path is absolute, or relative to /workspace."""

    def __init__(self, connection: AsyncConnection, sandbox_id: str) -> None:
        self._connection, self._id = connection, sandbox_id

    async def write(
        self, path: str, content: str | bytes | IO[bytes] | AsyncIterable[bytes], *, mode: int | None = None
    ) -> None:
        """Replace a file whole or not at all, and make its folders."""
        body = _chunks(content) if hasattr(content, "read") else content  # type: ignore[arg-type]
        await self._connection.run(calls.write_file(self._id, path, body, mode))

    async def stream(self, path: str) -> AsyncIterator[bytes]:
        """Yield a file's content as it arrives."""
        async with self._connection.open(calls.read_file(self._id, path)) as response:
            async for chunk in response.aiter_bytes():
                yield chunk

    async def read_bytes(self, path: str) -> bytes:
        """Return a file's content."""
        return b"".join([chunk async for chunk in self.stream(path)])

    async def read(self, path: str, encoding: str = "utf-8") -> str:
        """Return a file's content as text."""
        content = await self.read_bytes(path)
        return content.decode(encoding)

    async def list(self, path: str = ".") -> builtins.list[File]:
        """Return a folder's entries, by name."""
        return await self._connection.run(calls.list_files(self._id, path))

    async def delete(self, path: str) -> None:
        """Remove a file, or a folder and all that is in it."""
        await self._connection.run(calls.delete_file(self._id, path))

    async def upload(self, local: str | PathLike[str], path: str = ".") -> None:
        """Add what a folder of this computer holds to one of the sandbox's."""
        with tempfile.TemporaryFile() as packed:
            await asyncio.to_thread(archive.pack, local, packed)
            await self._connection.run(calls.write_folder(self._id, path, _chunks(packed)))

    async def download(
        self, path: str, local: str | PathLike[str], *, max_bytes: int = archive.MAX_BYTES
    ) -> builtins.list[str]:
        """Add what a folder holds to one of this computer's. Return the names left out for leading outside it."""
        with tempfile.TemporaryFile() as packed:
            async with self._connection.open(calls.read_folder(self._id, path)) as response:
                async for chunk in response.aiter_bytes():
                    packed.write(chunk)
                    archive.check_size(packed.tell(), max_bytes)
            return await asyncio.to_thread(archive.unpack, packed, local, max_bytes)

    @asynccontextmanager
    async def watch(
        self, path: str = ".", *, recursive: bool = True, wait_seconds: float | None = None
    ) -> AsyncIterator[AsyncIterator[FileChange]]:
        """Give the changes in a folder from the start of the block on."""
        async with self._connection.open(calls.watch(self._id, path, recursive, wait_seconds)) as response:
            yield _changes(response)
