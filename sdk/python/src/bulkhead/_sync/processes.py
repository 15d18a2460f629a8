"""Blocking. It is generated from _async/processes.py by `make generate`: edit that."""

from __future__ import annotations

import builtins
from collections.abc import Iterator, Mapping

from .. import _calls as calls
from .._calls import OnOutput
from .._models import BulkheadError, ExecResult, Output, ProcessInfo
from .connection import Connection, events


class Process:
    """A handle on a process. A fork of its sandbox has the same process under the same ID."""

    def __init__(self, connection: Connection, sandbox_id: str, info: ProcessInfo) -> None:
        self._connection, self._path = connection, calls.sandbox(sandbox_id, f"/processes/{info.id}")
        self.id, self.pid = info.id, info.pid

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    def info(self) -> ProcessInfo:
        """Return its state."""
        return ProcessInfo.parse(self._connection.run(calls.plain("GET", self._path)))

    def stream(self, offset: int = 0, *, wait_seconds: float | None = None) -> Iterator[Output]:
        """Yield its output from an offset on, until it has ended or the time has."""
        with self._connection.open(calls.follow(self._path, offset, wait_seconds)) as response:
            for event in events(response):
                if "process" in event:
                    return
                for stream in ("stdout", "stderr"):
                    if stream in event:
                        yield Output(stream, event[stream], event["offset"])
        raise calls.cut_short("the process")

    def wait(
        self,
        timeout_seconds: float | None = None,
        *,
        on_stdout: OnOutput | None = None,
        on_stderr: OnOutput | None = None,
    ) -> ExecResult:
        """Return how it ended, with the output that is kept. After the timeout it runs on, and this raises."""
        output = calls.Collector(on_stdout, on_stderr)
        with self._connection.open(calls.follow(self._path, 0, timeout_seconds)) as response:
            for event in events(response):
                output.take(event)
                if event.get("process", {}).get("running"):
                    raise BulkheadError(f"The process {self.id} is still running.", "wait_timeout")
        return output.result()

    def write(self, data: str | bytes = b"", *, close: bool = False) -> None:
        """Send it input. close then ends that, which on a terminal is Ctrl-D."""
        body = calls.given(stdin_base64=calls.encoded(data), close=close)
        self._connection.run(calls.plain("POST", self._path + "/input", body))

    def signal(self, name: str = "SIGTERM") -> None:
        """Send a signal to it and its group."""
        self._connection.run(calls.plain("POST", self._path + "/signal", {"signal": name}))

    def kill(self) -> None:
        """End it and its children."""
        self.signal("SIGKILL")

    def resize(self, columns: int, rows: int) -> None:
        """Change the size of its terminal."""
        self._connection.run(calls.plain("POST", self._path + "/resize", {"columns": columns, "rows": rows}))


class Processes:
    """A sandbox's background processes."""

    def __init__(self, connection: Connection, sandbox_id: str) -> None:
        self._connection, self._id, self._path = connection, sandbox_id, calls.sandbox(sandbox_id, "/processes")

    def start(
        self,
        command: str,
        *,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        timeout_seconds: float | None = None,
        pty: tuple[int, int] | None = None,
    ) -> Process:
        """Start a line of bash as root. pty gives it a terminal of so many columns and rows."""
        size = pty and {"columns": pty[0], "rows": pty[1]}
        body = calls.given(command=command, cwd=cwd, env=env and dict(env), timeout_seconds=timeout_seconds, pty=size)
        started = self._connection.run(calls.plain("POST", self._path, body))
        return Process(self._connection, self._id, ProcessInfo.parse(started))

    def list(self) -> builtins.list[ProcessInfo]:
        """Return those that run and the latest that ended, oldest first."""
        return [ProcessInfo.parse(item) for item in self._connection.pages(self._path)]

    def connect(self, process_id: int) -> Process:
        """Return a handle on one that was started earlier, by any program."""
        found = self._connection.run(calls.plain("GET", f"{self._path}/{process_id:d}"))
        return Process(self._connection, self._id, ProcessInfo.parse(found))
