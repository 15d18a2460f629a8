"""The blocking client. It is generated from _async.py by `make generate`: edit that."""

from __future__ import annotations

import builtins
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any

import httpx

from . import _calls as calls
from ._calls import Call, Default, OnOutput, T
from ._models import ExecResult, File, NotFoundError, SandboxInfo, Snapshot


class _Connection:
    def __init__(self, url: str | None, api_key: str | None) -> None:
        self._options = calls.client_options(url, api_key)

    @contextmanager
    def open(self, call: Call[Any]) -> Iterator[httpx.Response]:
        # A connection for each request: a sandbox that is dropped leaves none open.
        with httpx.Client(**self._options) as client:
            try:
                for attempts_left in reversed(range(call.attempts)):
                    try:
                        request = client.build_request(call.method, call.path, **call.options)
                        response = client.send(request, stream=True)
                        break
                    except httpx.TransportError:
                        if not attempts_left:
                            raise
                if not response.is_success:
                    response.read()
                    raise calls.refusal(response)
                yield response
            except httpx.TransportError as error:
                raise calls.unreachable(error, client.base_url) from error

    def run(self, call: Call[T]) -> T:
        with self.open(call) as response:
            response.read()
            return call.read(response)


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    while chunk := file.read(calls.CHUNK_BYTES):
        yield chunk


class Filesystem:
    """A sandbox's files. A path is absolute, or relative to /workspace."""

    def __init__(self, connection: _Connection, sandbox_id: str) -> None:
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


class Network:
    """What a sandbox may reach, and what it listens on."""

    def __init__(self, connection: _Connection, sandbox_id: str) -> None:
        self._connection, self._id = connection, sandbox_id

    def set_egress(self, default: Default = "deny", allow: Sequence[str] = (), block: Sequence[str] = ()) -> None:
        """Replace the rules. "@packages" allows the operator's npm and PyPI registries."""
        self._connection.run(calls.set_egress(self._id, default, allow, block))

    def ports(self) -> list[int]:
        """Return the TCP ports that it listens on."""
        return self._connection.run(calls.ports(self._id))


class Sandbox:
    """One sandbox. As a context manager, it is killed at the end of the block."""

    def __init__(self, connection: _Connection, info: SandboxInfo) -> None:
        self._connection = connection
        self.id = info.id
        self.filesystem = Filesystem(connection, info.id)
        self.network = Network(connection, info.id)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    def __enter__(self) -> Sandbox:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(NotFoundError):
            self.kill()

    @classmethod
    def create(
        cls,
        template: str | None = None,
        *,
        snapshot: Snapshot | str | None = None,
        ttl_seconds: int | None = None,
        limits: Mapping[str, float] | None = None,
        idempotency_key: str | None = None,
        url: str | None = None,
        api_key: str | None = None,
    ) -> Sandbox:
        """Start a sandbox from a template or a snapshot. It reaches nothing yet."""
        connection = _Connection(url, api_key)
        call = calls.create(template, snapshot, ttl_seconds, limits, idempotency_key)
        return cls(connection, connection.run(call))

    @classmethod
    def connect(cls, sandbox_id: str, *, url: str | None = None, api_key: str | None = None) -> Sandbox:
        """Return a sandbox that exists."""
        connection = _Connection(url, api_key)
        return cls(connection, connection.run(calls.info(sandbox_id)))

    @staticmethod
    def list(*, url: str | None = None, api_key: str | None = None) -> builtins.list[SandboxInfo]:
        """Return the running and paused sandboxes, newest first."""
        return _Connection(url, api_key).run(calls.sandboxes())

    @staticmethod
    def list_snapshots(*, url: str | None = None, api_key: str | None = None) -> builtins.list[Snapshot]:
        """Return the snapshots, newest first."""
        return _Connection(url, api_key).run(calls.snapshots())

    @staticmethod
    def delete_snapshot(snapshot: Snapshot | str, *, url: str | None = None, api_key: str | None = None) -> None:
        """Delete a snapshot. The sandboxes that were made from it run on."""
        _Connection(url, api_key).run(calls.delete_snapshot(snapshot))

    @staticmethod
    def promote(
        snapshot: Snapshot | str,
        name: str,
        command: Sequence[str],
        *,
        url: str | None = None,
        api_key: str | None = None,
        **definition: Any,
    ) -> str:
        """Start to build a hosted server from a snapshot's files, and return its MCP URL."""
        return _Connection(url, api_key).run(calls.promote(snapshot, name, command, definition))

    def info(self) -> SandboxInfo:
        """Return its state, also after its end."""
        return self._connection.run(calls.info(self.id))

    def exec(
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
        with self._connection.open(calls.execute(self.id, command, timeout_seconds, stdin, cwd, env)) as response:
            for data in response.iter_bytes():
                output.feed(data)
        return output.result()

    def preview_url(
        self, port: int, path: str = "/", *, signed: bool = True, expires_in_seconds: int | None = None
    ) -> str:
        """Return a port's URL. A signed one needs no key, for an hour unless you say."""
        return self._connection.run(calls.preview(self.id, port, path, signed, expires_in_seconds))

    def extend(self, ttl_seconds: int) -> SandboxInfo:
        """Make it end that many seconds from now."""
        return self._connection.run(calls.act(self.id, "extend", ttl_seconds=ttl_seconds))

    def pause(self) -> SandboxInfo:
        """Store it and stop it. Any use resumes it, and its TTL runs on."""
        return self._connection.run(calls.act(self.id, "pause"))

    def resume(self) -> SandboxInfo:
        """Start it again."""
        return self._connection.run(calls.act(self.id, "resume"))

    def snapshot(self, name: str = "") -> Snapshot:
        """Keep its memory and files as they are now. It runs on."""
        return self._connection.run(calls.snapshot(self.id, name))

    def fork(self, *, ttl_seconds: int | None = None) -> Sandbox:
        """Start a copy with its memory and files, its processes' random state included."""
        copies = self.fork_many(1, ttl_seconds=ttl_seconds)
        return copies[0]

    def fork_many(self, count: int, *, ttl_seconds: int | None = None) -> builtins.list[Sandbox]:
        """Start several copies of one moment."""
        copies = self._connection.run(calls.fork(self.id, count, ttl_seconds))
        return [type(self)(self._connection, info) for info in copies]

    def kill(self) -> None:
        """End it. This may be repeated."""
        self._connection.run(calls.kill(self.id))
