"""What the API returns, and how it fails."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal


class BulkheadError(Exception):
    """A request that failed. `code` is stable, and `status` is None if no reply came."""

    def __init__(self, message: str, code: str, status: int | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.status = status

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.code, self.status)


class NotFoundError(BulkheadError):
    """Something that is not there, or a sandbox that has ended."""


def _time(text: str) -> datetime:
    # Before 3.11, Python reads neither "Z" nor most fractions.
    return datetime.fromisoformat(re.sub(r"\.\d+", "", text).replace("Z", "+00:00"))


@dataclass(frozen=True)
class SandboxInfo:
    """A sandbox at one moment."""

    id: str
    state: Literal["running", "paused", "ended"]
    driver: str
    created_at: datetime
    expires_at: datetime
    end_reason: str | None
    egress: dict[str, Any]
    blocked_hosts: list[str]
    template: str
    metadata: dict[str, str]
    on_ttl: Literal["kill", "pause"]

    @classmethod
    def parse(cls, data: dict[str, Any]) -> SandboxInfo:
        return cls(
            data["id"],
            data["state"],
            data["driver"],
            _time(data["created_at"]),
            _time(data["expires_at"]),
            data.get("end_reason"),
            data["egress"],
            data.get("blocked_hosts", []),
            data["template"],
            data["metadata"],
            data["on_ttl"],
        )


@dataclass(frozen=True)
class Snapshot:
    """A sandbox's memory and files at one moment."""

    id: str
    name: str
    sandbox_id: str
    created_at: datetime

    @classmethod
    def parse(cls, data: dict[str, Any]) -> Snapshot:
        return cls(data["id"], data["name"], data["sandbox_id"], _time(data["created_at"]))


@dataclass(frozen=True)
class File:
    """An entry of a folder."""

    name: str
    type: Literal["file", "folder", "link", "other"]
    size: int
    mode: int
    modified_at: datetime

    @classmethod
    def parse(cls, data: dict[str, Any]) -> File:
        return cls(data["name"], data["type"], data["size"], int(data["mode"], 8), _time(data["modified_at"]))


@dataclass(frozen=True)
class ExecResult:
    """How a command ended, and what it printed. One that fails or times out raises nothing."""

    exit_code: int
    stdout: str
    stderr: str
    timed_out: bool
    truncated: bool
    # What the sandbox was refused meanwhile, and how to allow it.
    blocked_hosts: list[str]
    advice: str


@dataclass(frozen=True)
class FileChange:
    """One event in a folder that is watched. A file that is renamed is removed and created."""

    type: Literal["created", "modified", "removed"]
    path: str


@dataclass(frozen=True)
class ProcessInfo:
    """A background process at one moment."""

    id: int
    pid: int
    command: str
    pty: bool
    running: bool
    started_at: datetime
    exit_code: int | None
    # The offset of its next output.
    output_bytes: int

    @classmethod
    def parse(cls, data: dict[str, Any]) -> ProcessInfo:
        return cls(
            data["id"],
            data["pid"],
            data["command"],
            data["pty"],
            data["running"],
            _time(data["started_at"]),
            data["exit_code"],
            data["output_bytes"],
        )


@dataclass(frozen=True)
class Output:
    """A piece of what a process printed. To go on after it later, stream from its offset."""

    stream: str
    text: str
    offset: int
