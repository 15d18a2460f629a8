"""The client for asyncio. _sync.py is generated from it by `make generate`."""

from __future__ import annotations

import builtins
from collections.abc import AsyncIterable, AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import IO, Any

import httpx

from . import _calls as calls
from ._calls import Call, Default, OnOutput, T
from ._models import ExecResult, File, NotFoundError, SandboxInfo, Snapshot


class _AsyncConnection:
    def __init__(self, url: str | None, api_key: str | None) -> None:
        self._options = calls.client_options(url, api_key)

    @asynccontextmanager
    async def open(self, call: Call[Any]) -> AsyncIterator[httpx.Response]:
        # A connection for each request: a sandbox that is dropped leaves none open.
        async with httpx.AsyncClient(**self._options) as client:
            try:
                for attempts_left in reversed(range(call.attempts)):
                    try:
                        request = client.build_request(call.method, call.path, **call.options)
                        response = await client.send(request, stream=True)
                        break
                    except httpx.TransportError:
                        if not attempts_left:
                            raise
                if not response.is_success:
                    await response.aread()
                    raise calls.refusal(response)
                yield response
            except httpx.TransportError as error:
                raise calls.unreachable(error, client.base_url) from error

    async def run(self, call: Call[T]) -> T:
        async with self.open(call) as response:
            await response.aread()
            return call.read(response)


async def _chunks(file: IO[bytes]) -> AsyncIterator[bytes]:
    while chunk := file.read(calls.CHUNK_BYTES):
        yield chunk


class AsyncFilesystem:
    """A sandbox's files. A path is absolute, or relative to /workspace."""

    def __init__(self, connection: _AsyncConnection, sandbox_id: str) -> None:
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


class AsyncNetwork:
    """What a sandbox may reach, and what it listens on."""

    def __init__(self, connection: _AsyncConnection, sandbox_id: str) -> None:
        self._connection, self._id = connection, sandbox_id

    async def set_egress(self, default: Default = "deny", allow: Sequence[str] = (), block: Sequence[str] = ()) -> None:
        """Replace the rules. "@packages" allows the operator's npm and PyPI registries."""
        await self._connection.run(calls.set_egress(self._id, default, allow, block))

    async def ports(self) -> list[int]:
        """Return the TCP ports that it listens on."""
        return await self._connection.run(calls.ports(self._id))


class AsyncSandbox:
    """One sandbox. As a context manager, it is killed at the end of the block."""

    def __init__(self, connection: _AsyncConnection, info: SandboxInfo) -> None:
        self._connection = connection
        self.id = info.id
        self.filesystem = AsyncFilesystem(connection, info.id)
        self.network = AsyncNetwork(connection, info.id)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    async def __aenter__(self) -> AsyncSandbox:
        return self

    async def __aexit__(self, *_: object) -> None:
        with suppress(NotFoundError):
            await self.kill()

    @classmethod
    async def create(
        cls,
        template: str | None = None,
        *,
        snapshot: Snapshot | str | None = None,
        ttl_seconds: int | None = None,
        limits: Mapping[str, float] | None = None,
        idempotency_key: str | None = None,
        url: str | None = None,
        api_key: str | None = None,
    ) -> AsyncSandbox:
        """Start a sandbox from a template or a snapshot. It reaches nothing yet."""
        connection = _AsyncConnection(url, api_key)
        call = calls.create(template, snapshot, ttl_seconds, limits, idempotency_key)
        return cls(connection, await connection.run(call))

    @classmethod
    async def connect(cls, sandbox_id: str, *, url: str | None = None, api_key: str | None = None) -> AsyncSandbox:
        """Return a sandbox that exists."""
        connection = _AsyncConnection(url, api_key)
        return cls(connection, await connection.run(calls.info(sandbox_id)))

    @staticmethod
    async def list(*, url: str | None = None, api_key: str | None = None) -> builtins.list[SandboxInfo]:
        """Return the running and paused sandboxes, newest first."""
        return await _AsyncConnection(url, api_key).run(calls.sandboxes())

    @staticmethod
    async def list_snapshots(*, url: str | None = None, api_key: str | None = None) -> builtins.list[Snapshot]:
        """Return the snapshots, newest first."""
        return await _AsyncConnection(url, api_key).run(calls.snapshots())

    @staticmethod
    async def delete_snapshot(snapshot: Snapshot | str, *, url: str | None = None, api_key: str | None = None) -> None:
        """Delete a snapshot. The sandboxes that were made from it run on."""
        await _AsyncConnection(url, api_key).run(calls.delete_snapshot(snapshot))

    @staticmethod
    async def promote(
        snapshot: Snapshot | str,
        name: str,
        command: Sequence[str],
        *,
        url: str | None = None,
        api_key: str | None = None,
        **definition: Any,
    ) -> str:
        """Start to build a hosted server from a snapshot's files, and return its MCP URL."""
        return await _AsyncConnection(url, api_key).run(calls.promote(snapshot, name, command, definition))

    async def info(self) -> SandboxInfo:
        """Return its state, also after its end."""
        return await self._connection.run(calls.info(self.id))

    async def exec(
        self,
        command: str,
        *,
        timeout_seconds: float = 60,
        stdin: str | bytes | None = None,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        on_stdout: OnOutput | None = None,
        on_stderr: OnOutput | None = None,
    ) -> ExecResult:
        """Run a line of bash as root. The callbacks get its output as it comes."""
        output = calls.Output(on_stdout, on_stderr)
        async with self._connection.open(calls.execute(self.id, command, timeout_seconds, stdin, cwd, env)) as response:
            async for data in response.aiter_bytes():
                output.feed(data)
        return output.result()

    async def preview_url(
        self, port: int, path: str = "/", *, signed: bool = True, expires_in_seconds: int | None = None
    ) -> str:
        """Return a port's URL. A signed one needs no key, for an hour unless you say."""
        return await self._connection.run(calls.preview(self.id, port, path, signed, expires_in_seconds))

    async def extend(self, ttl_seconds: int) -> SandboxInfo:
        """Make it end that many seconds from now."""
        return await self._connection.run(calls.act(self.id, "extend", ttl_seconds=ttl_seconds))

    async def pause(self) -> SandboxInfo:
        """Store it and stop it. Any use resumes it, and its TTL runs on."""
        return await self._connection.run(calls.act(self.id, "pause"))

    async def resume(self) -> SandboxInfo:
        """Start it again."""
        return await self._connection.run(calls.act(self.id, "resume"))

    async def snapshot(self, name: str = "") -> Snapshot:
        """Keep its memory and files as they are now. It runs on."""
        return await self._connection.run(calls.snapshot(self.id, name))

    async def fork(self, *, ttl_seconds: int | None = None) -> AsyncSandbox:
        """Start a copy with its memory and files, its processes' random state included."""
        copies = await self.fork_many(1, ttl_seconds=ttl_seconds)
        return copies[0]

    async def fork_many(self, count: int, *, ttl_seconds: int | None = None) -> builtins.list[AsyncSandbox]:
        """Start several copies of one moment."""
        copies = await self._connection.run(calls.fork(self.id, count, ttl_seconds))
        return [type(self)(self._connection, info) for info in copies]

    async def kill(self) -> None:
        """End it. This may be repeated."""
        await self._connection.run(calls.kill(self.id))
