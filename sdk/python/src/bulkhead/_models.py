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
    """A sandbox, snapshot or file that is not there, or a sandbox that has ended."""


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
