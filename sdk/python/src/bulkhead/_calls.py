"""Each request and how its reply is read, for the sync and the async client alike."""

from __future__ import annotations

import base64
import functools
import json
import os
import ssl
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeVar
from urllib.parse import quote

import httpx

from ._models import BulkheadError, ExecResult, File, NotFoundError, SandboxInfo, Snapshot

T = TypeVar("T")
OnOutput = Callable[[str], object]
Default = Literal["deny", "allow"]

# A first create bakes its template, and a large sandbox takes a while to pause.
PATIENCE_SECONDS = 600.0
CHUNK_BYTES = 1 << 20
KEPT_CHARACTERS = 8 << 20


@functools.cache
def _tls_context() -> ssl.SSLContext:
    # Loading the certificates takes longer than most requests do.
    return httpx.create_ssl_context()


def client_options(url: str | None, api_key: str | None) -> dict[str, Any]:
    key = api_key or os.environ.get("BULKHEAD_API_KEY")
    if not key:
        raise BulkheadError("Set BULKHEAD_API_KEY, or pass api_key.", "missing_key")
    base = url or os.environ.get("BULKHEAD_URL") or "http://127.0.0.1:8080"
    return {
        "base_url": base.rstrip("/") + "/api/v1",
        "headers": {"Authorization": f"Bearer {key.strip()}"},
        "timeout": httpx.Timeout(PATIENCE_SECONDS, connect=10),
        "verify": _tls_context(),
    }


def unreachable(error: httpx.TransportError, base_url: httpx.URL) -> BulkheadError:
    return BulkheadError(
        f"The request to Bulkhead at {base_url.netloc.decode()} failed: {error!r}", "connection_failed"
    )


def cut_short(what: str) -> BulkheadError:
    return BulkheadError(f"The connection ended before {what} did.", "connection_failed")


def _failure(problem: dict[str, Any]) -> BulkheadError:
    kind = NotFoundError if problem["status"] == 404 else BulkheadError
    return kind(problem["detail"], problem["code"], problem["status"])


def refusal(response: httpx.Response) -> BulkheadError:
    try:
        return _failure(response.json())
    except (ValueError, KeyError, TypeError):
        message = f"{response.url.host} answered with status {response.status_code}. Is that Bulkhead's address?"
        return BulkheadError(message, "unexpected_reply", response.status_code)


def given(**fields: object) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


@dataclass(frozen=True)
class Call(Generic[T]):
    method: str
    path: str
    parse: Callable[[Any], T]
    options: dict[str, Any] = field(default_factory=dict)
    # More than one only where a repeat can't do the work twice.
    attempts: int = 1

    def read(self, response: httpx.Response) -> T:
        return self.parse(response.json() if response.content else None)


def _nothing(_: object) -> None:
    return None


def _items(parse: Callable[[Any], T]) -> Callable[[Any], list[T]]:
    return lambda page: [parse(item) for item in page["items"]]


def segment(name: str) -> str:
    """Write a name as one part of a path. One of dots alone, or an empty one, would lead to another route."""
    if not name.strip("."):
        raise ValueError(f"{name!r} is not a name or an ID")
    return quote(name, safe="")


def sandbox(sandbox_id: str, rest: str = "") -> str:
    return f"/sandboxes/{segment(sandbox_id)}{rest}"


def plain(method: str, path: str, body: dict[str, Any] | None = None) -> Call[Any]:
    """A request whose reply is taken as it is."""
    return Call(method, path, lambda reply: reply, given(json=body))


def patch_server(name: str, patch: dict[str, Any]) -> Call[dict[str, Any]]:
    options = {"json": patch, "headers": {"Content-Type": "application/merge-patch+json"}}
    return Call("PATCH", f"/servers/{segment(name)}", dict, options)


def _once(path: str, parse: Callable[[Any], T], body: dict[str, Any], key: str | None) -> Call[T]:
    return Call("POST", path, parse, {"json": body, "headers": {"Idempotency-Key": key or str(uuid.uuid4())}}, 3)


def snapshot_id(snapshot: Snapshot | str) -> str:
    return snapshot if isinstance(snapshot, str) else snapshot.id


def create(body: dict[str, Any], key: str | None) -> Call[SandboxInfo]:
    return _once("/sandboxes", SandboxInfo.parse, body, key)


def sandboxes(metadata: Mapping[str, str]) -> Call[list[SandboxInfo]]:
    params = {f"metadata[{key}]": value for key, value in metadata.items()}
    return Call("GET", "/sandboxes", _items(SandboxInfo.parse), {"params": params})


def info(sandbox_id: str) -> Call[SandboxInfo]:
    return Call("GET", sandbox(sandbox_id), SandboxInfo.parse)


def act(sandbox_id: str, action: str, **body: object) -> Call[SandboxInfo]:
    return Call("POST", sandbox(sandbox_id, "/" + action), SandboxInfo.parse, given(json=body or None))


def kill(sandbox_id: str) -> Call[None]:
    return Call("DELETE", sandbox(sandbox_id), _nothing, attempts=3)


def fork(sandbox_id: str, count: int, ttl_seconds: int | None) -> Call[list[SandboxInfo]]:
    body = given(count=count, ttl_seconds=ttl_seconds)
    return _once(sandbox(sandbox_id, "/fork"), _items(SandboxInfo.parse), body, None)


def snapshot(sandbox_id: str, name: str) -> Call[Snapshot]:
    return _once(sandbox(sandbox_id, "/snapshots"), Snapshot.parse, {"name": name}, None)


def snapshots() -> Call[list[Snapshot]]:
    return Call("GET", "/snapshots", _items(Snapshot.parse))


def delete_snapshot(snapshot: Snapshot | str) -> Call[None]:
    return Call("DELETE", f"/snapshots/{segment(snapshot_id(snapshot))}", _nothing)


def promote(snapshot: Snapshot | str, name: str, command: Sequence[str], definition: Mapping[str, Any]) -> Call[str]:
    source = {"type": "snapshot", "snapshot": snapshot_id(snapshot), "command": strings("command", command)}
    body = {**definition, "name": name, "source": source}
    return Call("POST", "/servers", lambda server: str(server["mcp_url"]), {"json": body})


def strings(name: str, items: Sequence[str]) -> list[str]:
    if isinstance(items, str):
        raise TypeError(f"{name} must be a list of strings, not one string")
    return list(items)


def set_egress(sandbox_id: str, default: Default, allow: Sequence[str], block: Sequence[str]) -> Call[None]:
    body = {"default": default, "allow": strings("allow", allow), "block": strings("block", block)}
    return Call("PUT", sandbox(sandbox_id, "/egress"), _nothing, {"json": body}, 3)


def preview(sandbox_id: str, port: int, path: str, signed: bool, expires_in_seconds: int | None) -> Call[str]:
    body = given(port=port, path=path, expires_in_seconds=expires_in_seconds)
    wanted = "client_url" if signed else "private_client_url"
    return Call("POST", sandbox(sandbox_id, "/preview"), lambda reply: str(reply[wanted]), {"json": body})


def ports(sandbox_id: str) -> Call[list[int]]:
    return Call("GET", sandbox(sandbox_id, "/ports"), _items(lambda item: int(item["port"])))


def read_file(sandbox_id: str, path: str) -> Call[None]:
    return Call("GET", sandbox(sandbox_id, "/files"), _nothing, {"params": {"path": path}})


def write_file(sandbox_id: str, path: str, content: object, mode: int | None) -> Call[None]:
    params = given(path=path, mode=None if mode is None else f"{mode:o}")
    return Call("PUT", sandbox(sandbox_id, "/files"), _nothing, _upload("application/octet-stream", params, content))


def _upload(media_type: str, params: dict[str, Any], content: object) -> dict[str, Any]:
    return {"params": params, "content": content, "headers": {"Content-Type": media_type}}


def read_folder(sandbox_id: str, path: str) -> Call[None]:
    return Call("GET", sandbox(sandbox_id, "/files/archive"), _nothing, {"params": {"path": path}})


def write_folder(sandbox_id: str, path: str, content: object) -> Call[None]:
    options = _upload("application/gzip", {"path": path}, content)
    return Call("PUT", sandbox(sandbox_id, "/files/archive"), _nothing, options)


def watch(sandbox_id: str, path: str, recursive: bool, wait_seconds: float | None) -> Call[None]:
    params = given(path=path, recursive=recursive, wait_seconds=wait_seconds)
    return Call("GET", sandbox(sandbox_id, "/files/watch"), _nothing, {"params": params})


def follow(process: str, offset: int, wait_seconds: float | None) -> Call[None]:
    return Call("GET", process + "/output", _nothing, {"params": given(offset=offset, wait_seconds=wait_seconds)})


def encoded(data: str | bytes | None) -> str | None:
    return base64.b64encode(data.encode() if isinstance(data, str) else data).decode() if data else None


def list_files(sandbox_id: str, path: str) -> Call[list[File]]:
    return Call("GET", sandbox(sandbox_id, "/files/list"), _items(File.parse), {"params": {"path": path}})


def delete_file(sandbox_id: str, path: str) -> Call[None]:
    return Call("DELETE", sandbox(sandbox_id, "/files"), _nothing, {"params": {"path": path}})


def execute(
    sandbox_id: str,
    command: str,
    timeout_seconds: float,
    stdin: str | bytes | None,
    cwd: str | None,
    env: Mapping[str, str] | None,
) -> Call[None]:
    body = given(
        command=command,
        timeout_seconds=timeout_seconds,
        stdin_base64=encoded(stdin),
        cwd=cwd,
        env=env and dict(env),
        stream=True,
    )
    timeout = httpx.Timeout(max(timeout_seconds, 0) + PATIENCE_SECONDS, connect=10)
    return Call("POST", sandbox(sandbox_id, "/exec"), _nothing, {"json": body, "timeout": timeout})


class Lines:
    """Cuts a reply into its lines of JSON."""

    def __init__(self) -> None:
        self._rest = b""

    def feed(self, data: bytes) -> Iterator[dict[str, Any]]:
        *lines, self._rest = (self._rest + data).split(b"\n")
        for event in map(json.loads, filter(None, lines)):
            if "error" in event:
                raise _failure(event["error"])
            yield event


class Collector:
    """Takes the events of a command or a process, and keeps the start of each stream."""

    def __init__(self, on_stdout: OnOutput | None, on_stderr: OnOutput | None) -> None:
        self._listeners = {"stdout": on_stdout, "stderr": on_stderr}
        self._kept: dict[str, list[str]] = {"stdout": [], "stderr": []}
        self._room = {"stdout": KEPT_CHARACTERS, "stderr": KEPT_CHARACTERS}
        self._offset, self._skipped = 0, False
        self._exit: dict[str, Any] | None = None

    def take(self, event: dict[str, Any]) -> None:
        if "exit_code" in event or "process" in event:
            self._exit = event.get("process", event)
        if event.keys() == {"offset"}:
            self._skipped |= event["offset"] > self._offset
        self._offset = event.get("offset", self._offset)
        for stream in self._kept.keys() & event.keys():
            if self._room[stream] > 0:
                self._kept[stream].append(event[stream][: self._room[stream]])
            self._room[stream] -= len(event[stream])
            if listener := self._listeners[stream]:
                listener(event[stream])

    def result(self) -> ExecResult:
        if self._exit is None:
            raise cut_short("the command")
        return ExecResult(
            self._exit["exit_code"],
            "".join(self._kept["stdout"]),
            "".join(self._kept["stderr"]),
            self._exit["timed_out"],
            self._exit.get("truncated") or self._skipped or min(self._room.values()) < 0,
            self._exit.get("blocked_hosts", []),
            self._exit.get("advice", ""),
        )
