"""Blocking. It is generated from _async/sandbox.py by `make generate`: edit that."""

from __future__ import annotations

import builtins
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal

from .. import _calls as calls
from .._calls import Default, OnOutput
from .._models import ExecResult, NotFoundError, SandboxInfo, Snapshot
from .connection import Connection, events, poll
from .files import Filesystem
from .processes import Processes


class Network:
    """What a sandbox may reach, and what it listens on."""

    def __init__(self, connection: Connection, sandbox_id: str) -> None:
        self._connection, self._id = connection, sandbox_id

    def set_egress(self, default: Default = "deny", allow: Sequence[str] = (), block: Sequence[str] = ()) -> None:
        """Replace the rules. "@packages" allows the operator's npm and PyPI registries."""
        self._connection.run(calls.set_egress(self._id, default, allow, block))

    def ports(self) -> list[int]:
        """Return the TCP ports that it listens on."""
        return self._connection.run(calls.ports(self._id))

    def wait_for_port(self, port: int, timeout_seconds: float = 60) -> None:
        """Return once something listens on a port."""
        poll(self.ports, lambda ports: port in ports, timeout_seconds, f"Nothing listens on port {port}")


class Sandbox:
    """One sandbox. As a context manager, it is killed at the end of the block."""

    def __init__(self, connection: Connection, info: SandboxInfo) -> None:
        self._connection = connection
        self.id = info.id
        self.filesystem = Filesystem(connection, info.id)
        self.processes = Processes(connection, info.id)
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
        on_ttl: Literal["kill", "pause"] | None = None,
        env: Mapping[str, str] | None = None,
        metadata: Mapping[str, str] | None = None,
        secrets: Mapping[str, str] | None = None,
        allow: Sequence[str] = (),
        idempotency_key: str | None = None,
        url: str | None = None,
        api_key: str | None = None,
    ) -> Sandbox:
        """Start a sandbox from a template or a snapshot. It reaches only what allow names.

        secrets names a brokered secret for each of some variables, which get its placeholder.
        """
        connection = Connection(url, api_key)
        body = calls.given(
            template=template,
            snapshot=snapshot and calls.snapshot_id(snapshot),
            ttl_seconds=ttl_seconds,
            on_ttl=on_ttl,
            limits=limits and dict(limits),
            env=env and dict(env),
            metadata=metadata and dict(metadata),
            secrets=[{"secret": name, "env": variable} for variable, name in secrets.items()] if secrets else None,
            egress={"allow": calls.strings("allow", allow)} if allow else None,
        )
        return cls(connection, connection.run(calls.create(body, idempotency_key)))

    @classmethod
    def connect(cls, sandbox_id: str, *, url: str | None = None, api_key: str | None = None) -> Sandbox:
        """Return a sandbox that exists."""
        connection = Connection(url, api_key)
        return cls(connection, connection.run(calls.info(sandbox_id)))

    @staticmethod
    def list(
        *, metadata: Mapping[str, str] | None = None, url: str | None = None, api_key: str | None = None
    ) -> builtins.list[SandboxInfo]:
        """Return the running and paused sandboxes that have all of that metadata, newest first."""
        return Connection(url, api_key).run(calls.sandboxes(metadata or {}))

    @staticmethod
    def list_snapshots(*, url: str | None = None, api_key: str | None = None) -> builtins.list[Snapshot]:
        """Return the snapshots, newest first."""
        return Connection(url, api_key).run(calls.snapshots())

    @staticmethod
    def delete_snapshot(snapshot: Snapshot | str, *, url: str | None = None, api_key: str | None = None) -> None:
        """Delete a snapshot. The sandboxes that were made from it run on."""
        Connection(url, api_key).run(calls.delete_snapshot(snapshot))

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
        return Connection(url, api_key).run(calls.promote(snapshot, name, command, definition))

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
        output = calls.Collector(on_stdout, on_stderr)
        with self._connection.open(calls.execute(self.id, command, timeout_seconds, stdin, cwd, env)) as response:
            for event in events(response):
                output.take(event)
        return output.result()

    def preview_url(
        self, port: int, path: str = "/", *, signed: bool = True, expires_in_seconds: int | None = None
    ) -> str:
        """Return a port's URL. A signed one needs no key, for an hour unless you say."""
        return self._connection.run(calls.preview(self.id, port, path, signed, expires_in_seconds))

    def extend(self, ttl_seconds: int) -> SandboxInfo:
        """Make it end, or pause, that many seconds from now."""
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
        """Start a copy with its memory, files and processes."""
        copies = self.fork_many(1, ttl_seconds=ttl_seconds)
        return copies[0]

    def fork_many(self, count: int, *, ttl_seconds: int | None = None) -> builtins.list[Sandbox]:
        """Start several copies of one moment."""
        copies = self._connection.run(calls.fork(self.id, count, ttl_seconds))
        return [type(self)(self._connection, info) for info in copies]

    def kill(self) -> None:
        """End it. This may be repeated."""
        self._connection.run(calls.kill(self.id))
